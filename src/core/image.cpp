#include "strata/core/image.hpp"

#include <xxhash.h>

#include "strata/core/fail.hpp"

namespace strata {

image::image(int width, int height, std::vector<std::uint8_t> rgb)
    : width_(width), height_(height), rgb_(std::move(rgb)) {
  if (width <= 0 || height <= 0 || width % token_side != 0 || height % token_side != 0)
    detail::fail<usage_error>("a picture of {} x {} pixels is not whole tokens; resize it to multiples of {}",
                              width, height, token_side);
  const auto columns = static_cast<std::uint64_t>(width);
  const auto rows = static_cast<std::uint64_t>(height);
  if (rgb_.size() != 3 * columns * rows)
    detail::fail<usage_error>("a picture of {} x {} pixels has {} bytes; give three for each pixel", width,
                              height, rgb_.size());
  const XXH128_hash_t sum = XXH3_128bits_withSeed(rgb_.data(), rgb_.size(), columns << 32 | rows);
  hash_ = {sum.low64, sum.high64};
}

}  // namespace strata
