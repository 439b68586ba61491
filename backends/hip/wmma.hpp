#pragma once

// Products of fragments that are laid out as gpu/portable.hpp describes, by the 16 x 16 x 16 WMMA of RDNA 3
// and 4. This is only the carrying of operands and sums between the two layouts, so that a test can run it.
// It comes after a device.hpp's shuffles.
//
// In a WMMA, lane l brings row l % 16 of A and column l % 16 of B, and gets eight rows of the sums of that
// column. Any order of the depth will do, if it is the same for A and B.

#include <cstdint>

namespace strata::detail::gpu::amd {

/// Both halves of a warp bring the whole depth. They get the rows in turns.
struct rdna3 {
  static constexpr int words = 4;  ///< That a lane brings, of every four.
  STRATA_DEVICE static int half_with(int row) { return row % 2; }
  STRATA_DEVICE static int place_of(int row) { return row / 2; }
};

/// Each half of a warp brings half of the depth, and gets eight rows that follow each other.
struct rdna4 {
  static constexpr int words = 2;
  STRATA_DEVICE static int half_with(int row) { return row / 8; }
  STRATA_DEVICE static int place_of(int row) { return row % 8; }
};

/// A lane's part of A and B, from fragments that have `Halves` halves of four words.
///
/// Rows and columns are dealt so that the sums arrive close to where they belong. Half h of the warp gets the
/// fragment's rows 4h to 4h + 3, then those 8 further on. Lane 4g + t gets the column 2t + g % 2.
template <class Layout, int Halves>
struct operands {
  std::uint32_t rows[Halves * Layout::words];
  std::uint32_t columns[Halves * Layout::words];

  STRATA_DEVICE operands(const std::uint32_t* a, const std::uint32_t* b) {
    const int lane = lane_index();
    const int place = Layout::place_of(lane % 16);
    const int first_word = lane / 16 * Layout::words % 4;
    const int row_lane = 4 * (4 * Layout::half_with(lane % 16) + place % 4) + first_word;
    const int column_lane = 4 * (2 * (lane % 4) + lane / 4 % 2) + first_word;
#pragma unroll
    for (int i = 0; i < Halves * Layout::words; ++i) {
      const int half = i / Layout::words, word = i % Layout::words;
      const std::uint32_t upper = shuffle(a[2 * half], row_lane + word);
      const std::uint32_t lower = shuffle(a[2 * half + 1], row_lane + word);
      rows[i] = place < 4 ? upper : lower;
      columns[i] = shuffle(b[half], column_lane + word);
    }
  }
};

/// Adds a WMMA's eight `sums` to a fragment. A lane has one of its two columns, and swaps with the lane of
/// the next or last row, which has the other.
template <class Sum, class Sums>
STRATA_DEVICE void add_sums(Sum (&c)[4], const Sums& sums) {
  const bool odd = (lane_index() & 4) != 0, later = (lane_index() & 8) != 0;
#pragma unroll
  for (int part = 0; part < 2; ++part) {
    const Sum even_row = later ? sums[4 * part + 2] : sums[4 * part];
    const Sum odd_row = later ? sums[4 * part + 3] : sums[4 * part + 1];
    const Sum swapped = shuffle_xor(odd ? even_row : odd_row, 4);
    c[2 * part] += odd ? swapped : even_row;
    c[2 * part + 1] += odd ? odd_row : swapped;
  }
}

}  // namespace strata::detail::gpu::amd
