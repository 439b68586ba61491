#include "orientation.hpp"

#include <algorithm>
#include <array>

namespace strata::detail {

// EXIF data is a TIFF file: a byte-order mark, the offset of a directory, and there a count of 12-byte
// entries.
orientation orientation_in(std::string_view exif) {
  constexpr std::string_view prefix("Exif\0\0", 6);
  constexpr std::uint64_t orientation_tag = 0x0112, long_type = 4, entry_bytes = 12;
  // By the tag's value, from 1.
  constexpr std::array<orientation, 8> meanings{{{false, false, false},
                                                 {true, false, false},
                                                 {true, true, false},
                                                 {false, true, false},
                                                 {false, false, true},
                                                 {false, true, true},
                                                 {true, true, true},
                                                 {true, false, true}}};
  if (exif.starts_with(prefix)) exif.remove_prefix(prefix.size());
  const bool is_big_endian = exif.starts_with("MM");
  if (!is_big_endian && !exif.starts_with("II")) return {};
  const auto number = [&](std::uint64_t at, std::size_t bytes) {  // 0 past the end.
    std::uint64_t value = 0;
    for (std::size_t byte = 0; byte < bytes && at + bytes <= exif.size(); ++byte)
      value = value << 8 | static_cast<std::uint8_t>(exif[at + (is_big_endian ? byte : bytes - 1 - byte)]);
    return value;
  };

  const std::uint64_t directory = number(4, 4);
  for (std::uint64_t index = 0; index < number(directory, 2); ++index) {
    const std::uint64_t entry = directory + 2 + index * entry_bytes;
    if (number(entry, 2) != orientation_tag) continue;
    const std::uint64_t value = number(entry + 8, number(entry + 2, 2) == long_type ? 4 : 2);
    return value >= 1 && value <= meanings.size() ? meanings[value - 1] : orientation{};
  }
  return {};
}

std::vector<std::uint8_t> upright_pixels(const bitmap& stored, orientation turn) {
  std::vector<std::uint8_t> pixels(stored.bytes());
  for (int row = 0; row < stored.height; ++row) {
    const std::size_t y = turn.reverses_rows ? stored.height - 1 - row : row;
    for (int column = 0; column < stored.width; ++column) {
      const std::size_t x = turn.reverses_columns ? stored.width - 1 - column : column;
      const std::size_t place = turn.transposes ? x * stored.height + y : y * stored.width + x;
      std::copy_n(stored.row(row) + 3 * column, 3, &pixels[3 * place]);
    }
  }
  return pixels;
}

}  // namespace strata::detail
