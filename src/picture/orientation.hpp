#pragma once

// Cameras store a photo as the sensor saw it, and record in its EXIF data how to turn it upright.

#include <string_view>
#include <vector>

#include "bitmap.hpp"

namespace strata::detail {

/// How to make a stored picture upright: first reverse its columns and its rows, then swap the two.
struct orientation {
  bool reverses_columns = false, reverses_rows = false, transposes = false;
};

/// Data that is damaged, or has no orientation, leaves the picture as it is.
orientation orientation_in(std::string_view exif);

/// The rows of an RGB picture after `turn`.
std::vector<std::uint8_t> upright_pixels(const bitmap& stored, orientation turn);

}  // namespace strata::detail
