#include "selftest/random.hpp"

#include <map>

#include "strata/quant/decode.hpp"
#include "strata/quant/traits.hpp"

namespace strata::detail::selftest {
namespace {

constexpr int pool_blocks = 509;

bool has_usual_size(weight_format format, const std::byte* block) {
  const int count = geometry_of(format).weights;
  float values[256];
  decode_row(format, block, count, values);
  float squares = 0;
  for (int i = 0; i < count; ++i) squares += values[i] * values[i];
  const float ratio = squares / (count * random_source::weight_size * random_source::weight_size);
  return ratio > 0.25F && ratio < 4;
}

/// Returns a pool of quantised blocks to draw weights from. Random bytes are a valid block of any format, but
/// few have a sensible scale, so only those are kept.
const std::vector<std::byte>& pool_of(weight_format format) {
  static std::map<weight_format, std::vector<std::byte>> pools;
  std::vector<std::byte>& pool = pools[format];
  random_source random(static_cast<std::uint64_t>(format));
  std::vector<std::byte> block(geometry_of(format).bytes);
  while (pool.size() < pool_blocks * block.size()) {
    for (std::byte& part : block) part = static_cast<std::byte>(random.bits());
    // Four random scales would seldom all be small enough.
    for (int i = 0; format == weight_format::nvfp4 && i < 4; ++i) block[i] &= std::byte{0x1F};
    if (has_usual_size(format, block.data())) pool.insert(pool.end(), block.begin(), block.end());
  }
  return pool;
}

void store(float value, float& to) { to = value; }
void store(float value, float16& to) { to = to_float16(value); }
void store(float value, bfloat16& to) { to = to_bfloat16(value); }

}  // namespace

std::uint32_t random_source::bits() {
  state_ = state_ * 6364136223846793005U + 1442695040888963407U;
  return static_cast<std::uint32_t>((state_ ^ state_ >> 29) * 0x9E3779B97F4A7C15U >> 32);
}

float random_source::number(float reach, float centre) {
  return centre + reach * static_cast<float>(static_cast<std::int32_t>(bits())) * 0x1p-31F;
}

std::vector<float> random_source::floats(std::size_t count, float reach, float centre) {
  std::vector<float> result(count);
  for (float& value : result) value = number(reach, centre);
  return result;
}

std::vector<std::byte> random_source::weights(weight_format format, std::size_t count) {
  std::vector<std::byte> result(bytes_of(format, count));
  if (is_quantised(format)) {
    const std::byte* pool = pool_of(format).data();
    const std::size_t size = geometry_of(format).bytes;
    for (std::size_t at = 0; at < result.size(); at += size) {
      std::memcpy(&result[at], pool + below(pool_blocks) * size, size);
    }
    return result;
  }
  with_float_format(format, [&](auto element) {
    for (std::size_t at = 0; at < result.size(); at += sizeof element) {
      store(number(2 * weight_size), element);
      std::memcpy(&result[at], &element, sizeof element);
    }
  });
  return result;
}

}  // namespace strata::detail::selftest
