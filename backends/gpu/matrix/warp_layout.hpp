#pragma once

// How the lanes of a warp share 16 rows of sums, and what the operands of warp_tile.hpp are read from.
//
// A lane keeps its sums in a `float[Parts][4]`, with a part for every eight columns. Of every 16 x 16 sums it
// holds `lane_rows` rows by `lane_columns` columns.

#include "device.hpp"
#include "strata/core/half.hpp"

namespace strata::detail::gpu {

/// `Count` adjacent fp16 values.
template <int Count>
struct alignas(Count < 8 ? 2 * Count : 16) half_run {
  std::uint32_t pairs[Count / 2];

  STRATA_DEVICE half_run halves() const { return *this; }
  STRATA_DEVICE float value(int i) const {
    return to_float(float16{static_cast<std::uint16_t>(pairs[i / 2] >> i % 2 * 16)});
  }
};

namespace warp_tile {

/// `row_lanes` lanes, `lane_stride` apart, share a row. They take turns at `adjacent_columns` of its columns.
#if defined(STRATA_MMA)
inline constexpr int row_lanes = 4, lane_stride = 1, adjacent_columns = 2;
#elif defined(STRATA_WMMA)
inline constexpr int row_lanes = 2, lane_stride = 16, adjacent_columns = STRATA_WMMA == 3 ? 2 : 8;
#else
inline constexpr int row_lanes = 8, lane_stride = 1, adjacent_columns = 2;
#endif

inline constexpr int height = 16;
inline constexpr int lane_rows = height * row_lanes / warp_size;
inline constexpr int lane_columns = 16 / row_lanes;

/// This lane's index among those that share its rows.
STRATA_DEVICE int place_in_row() { return lane_index() / lane_stride % row_lanes; }

STRATA_DEVICE int own_row(int r) {
  return (lane_stride == 1 ? lane_index() / row_lanes : lane_index() % lane_stride) +
         r * (height / lane_rows);
}

/// The distance of a lane's column c from its column 0. An even c and c + 1 are always adjacent.
STRATA_DEVICE constexpr int column_offset(int c) {
  return c / adjacent_columns * (adjacent_columns * row_lanes) + c % adjacent_columns;
}
STRATA_DEVICE int own_column(int c) { return place_in_row() * adjacent_columns + column_offset(c); }

/// The sum in `own_row(r)` and `own_column(c)`.
template <class Sums>
STRATA_DEVICE auto& at(Sums& sums, int r, int c) {
  const int index = (c / 2 * lane_rows + r) * 2 + c % 2;
  return sums[index / 4][index % 4];
}

/// A permutation of `Count` columns. If column n computes output `gathered<Count>(n)`, then each lane's
/// outputs are adjacent, and in the order of its columns.
template <int Count>
STRATA_DEVICE int gathered(int n) {
  return n / adjacent_columns % row_lanes * (Count / row_lanes) +
         n / (adjacent_columns * row_lanes) * adjacent_columns + n % adjacent_columns;
}

/// Reduces over the lanes that share a row. All of them get the same bits.
template <class Combine>
STRATA_DEVICE float across_row(float value, Combine combine) {
#pragma unroll
  for (int apart = 1; apart < row_lanes; apart *= 2)
    value = combine(value, shuffle_xor(value, apart * lane_stride));
  return value;
}

/// Rows of fp16 in shared memory, `Stride` elements apart.
template <int Stride>
struct shared_rows {
  /// How many steps of a loop over the rows should have their loads in flight together.
  static constexpr int unroll = 1;

  const float16 (*rows)[Stride];

  /// Elements `first` onwards of a row, as an object with `halves()` and `value(i)`.
  template <int Count>
  STRATA_DEVICE half_run<Count> read(int row, int first) const {
    return *reinterpret_cast<const half_run<Count>*>(&rows[row][first]);
  }
};

/// Elements `first` onwards of a row, or zeros if it has only `valid` elements.
template <int Count>
STRATA_DEVICE half_run<Count> read_or_zeros(const float16* row, int first, int valid) {
  half_run<Count> run{};
  if (first < valid) run = *reinterpret_cast<const half_run<Count>*>(row + first);
  return run;
}

template <int Rows, int Columns>
struct bf16_operands;

}  // namespace warp_tile
}  // namespace strata::detail::gpu
