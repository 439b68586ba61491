#pragma once

// The classes of warp_tile.hpp with float FMAs, for GPUs without matrix instructions. The eight lanes that
// share four rows divide a source row's elements among them, so every element that a lane loads and converts
// serves four FMAs. Only sums and weights pass between lanes.

#include "gpu/matrix/warp_layout.hpp"

namespace strata::detail::gpu::warp_tile {

inline constexpr bool has_matrix_unit = false;

/// A lane's share of a row of `Size` elements: `count` of them, in runs of `adjacent`.
template <int Size>
struct row_share {
  static constexpr int count = Size / row_lanes;
  static constexpr int adjacent = count % 8 == 0 ? 8 : count % 4 == 0 ? 4 : 2;
  static_assert(count % adjacent == 0);

  STRATA_DEVICE static int column(int n) {
    return (n / adjacent * row_lanes + place_in_row()) * adjacent + n % adjacent;
  }

  /// Calls `visit(n, value)` for the lane's elements of a source's row.
  template <class Source, class Visit>
  STRATA_DEVICE static void for_each(const Source& source, int row, int first, Visit visit) {
#pragma unroll
    for (int n = 0; n < count; n += adjacent) {
      const auto run = source.template read<adjacent>(row, first + column(n));
#pragma unroll
      for (int i = 0; i < adjacent; ++i) visit(n + i, run.value(i));
    }
  }
};

template <int Depth>
class row_operand {
  using share = row_share<Depth>;

 public:
  template <class Own>
  STRATA_DEVICE row_operand(Own own, int valid) {
#pragma unroll
    for (int r = 0; r < lane_rows; ++r) {
#pragma unroll
      for (int n = 0; n < share::count; n += share::adjacent) {
        const auto run = read_or_zeros<share::adjacent>(own(r), share::column(n), valid);
#pragma unroll
        for (int i = 0; i < share::adjacent; ++i) values_[r][n + i] = run.value(i);
      }
    }
  }

  /// In turn t, a lane computes its share of the columns that lane (own ^ t) holds, and they swap the
  /// results.
  template <class Source, int Parts>
  STRATA_DEVICE void multiply(const Source& source, int first, float (&sums)[Parts][4]) const {
#pragma unroll Source::unroll
    for (int turn = 0; turn < row_lanes; ++turn) {
#pragma unroll
      for (int c = 0; c < Parts; ++c) {
        float partial[lane_rows] = {};
        share::for_each(source, own_column(c) ^ turn * adjacent_columns, first, [&](int n, float value) {
#pragma unroll
          for (int r = 0; r < lane_rows; ++r) partial[r] = fmaf(values_[r][n], value, partial[r]);
        });
#pragma unroll
        for (int r = 0; r < lane_rows; ++r) at(sums, r, c) += shuffle_xor(partial[r], turn);
      }
    }
  }

 private:
  float values_[lane_rows][share::count];
};

struct weight_operand {
  float values[lane_rows][lane_columns];

  STRATA_DEVICE void set(int r, int c, float x, float y) { values[r][c] = x, values[r][c + 1] = y; }
};

template <int Width>
struct weighted_sums {
  static constexpr int adjacent = row_share<Width>::adjacent;
  STRATA_DEVICE static int column(int n) { return row_share<Width>::column(n); }

  float values[Width / 8][4] = {};

  template <int Steps, class Source>
  STRATA_DEVICE void add(const weight_operand (&weights)[Steps], const Source& source, int first) {
#pragma unroll 1
    for (int holder = 0; holder < row_lanes; ++holder) {
#pragma unroll
      for (int c = 0; c < Steps * lane_columns; ++c) {
        float own[lane_rows];
#pragma unroll
        for (int r = 0; r < lane_rows; ++r) {
          own[r] = shuffle(weights[c / lane_columns].values[r][c % lane_columns],
                           (lane_index() & -row_lanes) + holder);
        }
        row_share<Width>::for_each(source, holder * adjacent_columns + column_offset(c), first,
                                   [&](int n, float value) {
#pragma unroll
                                     for (int r = 0; r < lane_rows; ++r)
                                       at(values, r, n) = fmaf(own[r], value, at(values, r, n));
                                   });
      }
    }
  }
};

}  // namespace strata::detail::gpu::warp_tile
