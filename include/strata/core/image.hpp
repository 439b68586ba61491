#pragma once

// A picture as a vision model reads it, and its place in a prompt.

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

namespace strata {

/// A decoded picture that has been resized for a model. It never changes, so threads may share it.
class image {
 public:
  /// The model reads one token for each square of this many pixels a side.
  static constexpr int token_side = 32;

  /// `rgb` has the rows from the top, with 8-bit red, green and blue for each pixel. Throws `usage_error`
  /// unless both sides are positive multiples of `token_side` and `rgb` has their size.
  image(int width, int height, std::vector<std::uint8_t> rgb);

  int width() const { return width_; }
  int height() const { return height_; }
  std::span<const std::uint8_t> rgb() const { return rgb_; }

  int token_rows() const { return height_ / token_side; }
  int token_columns() const { return width_ / token_side; }
  int tokens() const { return token_rows() * token_columns(); }

  /// A 128-bit hash of the size and the pixels, by which caches recognise the picture.
  const std::array<std::uint64_t, 2>& hash() const { return hash_; }

 private:
  int width_, height_;
  std::vector<std::uint8_t> rgb_;
  std::array<std::uint64_t, 2> hash_{};
};

/// A picture in a prompt. From `position` on, the prompt has the model's `<|image_pad|>` token once for each
/// of the picture's tokens. A pad token that belongs to no picture is ordinary text.
struct prompt_image {
  int position = 0;
  std::shared_ptr<const image> picture;
};

}  // namespace strata
