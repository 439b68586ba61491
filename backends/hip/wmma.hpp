#pragma once

// Converts operands and sums between NVIDIA's fragment layout (see gpu/portable.hpp) and that of the 16 x 16
// x 16 WMMA of RDNA 3 and 4. It holds no WMMA instruction, so that a test can run it on the emulator. The
// including file must first define the shuffles.
//
// In a WMMA, lane l supplies row l % 16 of A and column l % 16 of B, and receives eight rows of that column's
// sums. The inner dimension may be in any order, provided that A and B agree.

#include <cstdint>

namespace strata::detail::gpu::amd {

/// Both halves of a warp supply the whole inner dimension. One receives the even rows, the other the odd.
struct rdna3 {
  static constexpr int words = 4;  ///< How many of every four operand words a lane supplies.
  STRATA_DEVICE static int half_with(int row) { return row % 2; }
  STRATA_DEVICE static int place_of(int row) { return row / 2; }
};

/// Each half of a warp supplies half of the inner dimension, and receives eight consecutive rows.
struct rdna4 {
  static constexpr int words = 2;
  STRATA_DEVICE static int half_with(int row) { return row / 8; }
  STRATA_DEVICE static int place_of(int row) { return row % 8; }
};

/// A lane's part of A and B, from fragments that have `Halves` halves of four words.
///
/// Rows and columns are permuted so that each sum lands in or near the lane whose fragment needs it. Half h
/// of the warp gets the fragment's rows 4h to 4h + 3, then the rows 8 further on. Lane 4g + t gets column 2t
/// + g % 2.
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

/// Adds a WMMA's eight `sums` to a fragment. A lane has received only one of its fragment's two columns, and
/// exchanges sums with the lane of the neighbouring row, which has the other.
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
