#include "strata/quant/encode.hpp"

#include <algorithm>
#include <cmath>

#include "strata/core/fail.hpp"
#include "strata/core/half.hpp"

namespace strata::detail {
namespace {

constexpr int block_weights = 32;

/// Returns the largest absolute value in a block. It compares bit patterns as integers, which gives the same
/// order for finite floats and which compilers can vectorise.
float largest_magnitude(const float* x) {
  std::int32_t largest = 0;
  for (int i = 0; i < block_weights; ++i)
    largest = std::max(largest, bits_as<std::int32_t>(x[i]) & INT32_MAX);
  return bits_as<float>(largest);
}

/// Returns 1 / scale, or 0 if the scale is too small to invert. Such a scale rounds to zero in fp16 anyway.
float inverse_of(float scale) { return std::abs(scale) > 0x1p-126F ? 1 / scale : 0; }

int round_half_away(float x) {
  const int whole = static_cast<int>(x);
  return whole + static_cast<int>(2 * (x - static_cast<float>(whole)));
}

struct q8_0_block {
  float16 scale;
  std::int8_t codes[block_weights];

  explicit q8_0_block(const float* x) {
    const float step = largest_magnitude(x) / 127;
    const float inverse = inverse_of(step);
    scale = to_float16(step);
    for (int i = 0; i < block_weights; ++i)
      codes[i] = static_cast<std::int8_t>(round_half_away(x[i] * inverse));
  }
};

/// Q4_0's levels are -8 to 7. As in ggml, the scale's sign and size are chosen so that the weight with the
/// largest magnitude (the first, on a tie) maps to -8.
struct q4_0_block {
  static constexpr int half = block_weights / 2;
  float16 scale;
  std::uint8_t codes[half];

  explicit q4_0_block(const float* x) {
    const float largest = largest_magnitude(x);
    const float step =
        *std::find_if(x, x + block_weights - 1, [&](float w) { return std::abs(w) == largest; }) / -8;
    const float inverse = inverse_of(step);
    const auto code = [&](int i) { return std::min(15, static_cast<int>(x[i] * inverse + 8.5F)); };
    scale = to_float16(step);
    for (int i = 0; i < half; ++i) codes[i] = static_cast<std::uint8_t>(code(i) | code(i + half) << 4);
  }
};

template <weight_format Format, class MakeBlock>
void encode_blocks(std::span<const float> weights, std::byte* out, MakeBlock make_block) {
  constexpr block_geometry geometry = geometry_of(Format);
  for (std::size_t at = 0; at < weights.size(); at += geometry.weights, out += geometry.bytes) {
    const auto block = make_block(&weights[at]);
    static_assert(sizeof block == geometry.bytes);
    std::memcpy(out, &block, sizeof block);
  }
}

}  // namespace

void encode_weights(weight_format format, std::span<const float> weights, std::span<std::byte> out) {
  using enum weight_format;
  if (weights.size() % geometry_of(format).weights != 0 || out.size() != bytes_of(format, weights.size()))
    fail("{} weights do not make {} bytes of {}; pass whole blocks", weights.size(), out.size(),
         name_of(format));
  switch (format) {
    case f32:
      return encode_blocks<f32>(weights, out.data(), [](const float* x) { return *x; });
    case f16:
      return encode_blocks<f16>(weights, out.data(), [](const float* x) { return to_float16(*x); });
    case q8_0:
      return encode_blocks<q8_0>(weights, out.data(), [](const float* x) { return q8_0_block(x); });
    case q4_0:
      return encode_blocks<q4_0>(weights, out.data(), [](const float* x) { return q4_0_block(x); });
    default:
      fail("Strata cannot write {}; choose Q8_0, Q4_0 or F16", name_of(format));
  }
}

}  // namespace strata::detail
