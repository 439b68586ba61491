#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace strata::detail {

/// 8-bit pixels in rows from the top, with no padding: red, green, blue and, with four channels, alpha.
struct bitmap {
  bitmap() = default;
  /// The pixels are left unset, so that a file which is cut short costs no more RAM than it fills.
  bitmap(int columns, int rows, int channel_count)
      : width(columns),
        height(rows),
        channels(channel_count),
        pixels(std::make_unique_for_overwrite<std::uint8_t[]>(bytes())) {}

  std::size_t row_bytes() const { return static_cast<std::size_t>(width) * channels; }
  std::size_t bytes() const { return row_bytes() * height; }
  std::uint8_t* row(int index) const { return pixels.get() + index * row_bytes(); }

  int width = 0, height = 0, channels = 3;
  std::unique_ptr<std::uint8_t[]> pixels;
};

}  // namespace strata::detail
