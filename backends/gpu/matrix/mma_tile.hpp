#pragma once

// The classes of warp_tile.hpp on NVIDIA's tensor cores. A part of the sums is one MMA's accumulators.

#include "gpu/matrix/warp_layout.hpp"

namespace strata::detail::gpu::warp_tile {

inline constexpr bool has_matrix_unit = true;

template <int Depth>
class row_operand {
 public:
  template <class Own>
  STRATA_DEVICE row_operand(Own own, int valid) {
#pragma unroll
    for (int i = 0; i < Depth / 4; ++i)
      steps_[i / 4][i % 4] = read_or_zeros<2>(own(i % 2) + own_column(0), i / 2 * 8, valid).pairs[0];
  }

  template <int Stride, int Parts>
  STRATA_DEVICE void multiply(const shared_rows<Stride>& source, int first, float (&sums)[Parts][4]) const {
    const int lane = lane_index();
#pragma unroll
    for (int step = 0; step < Depth / 16; ++step) {
#pragma unroll
      for (int part = 0; part < Parts; part += 2) {
        std::uint32_t b[4];
        load_fragments(b, &source.rows[8 * part + lane / 16 * 8 + lane % 8][first + 16 * step + (lane & 8)]);
        mma_f16(sums[part], steps_[step], {b[0], b[1]});
        mma_f16(sums[part + 1], steps_[step], {b[2], b[3]});
      }
    }
  }

 private:
  std::uint32_t steps_[Depth / 16][4];
};

struct weight_operand {
  std::uint32_t words[4];

  STRATA_DEVICE void set(int r, int c, float x, float y) { words[c + r] = pack_f16x2(x, y); }
};

template <int Width>
struct weighted_sums {
  static constexpr int adjacent = 2;
  STRATA_DEVICE static int column(int n) { return own_column(n); }

  float values[Width / 8][4] = {};

  template <int Steps, int Stride>
  STRATA_DEVICE void add(const weight_operand (&weights)[Steps], const shared_rows<Stride>& source,
                         int first) {
    const int lane = lane_index();
#pragma unroll
    for (int step = 0; step < Steps; ++step) {
#pragma unroll
      for (int j = 0; j < Width / 8; j += 2) {
        std::uint32_t b[4];
        load_fragments_transposed(b, &source.rows[16 * step + lane % 16][first + 8 * j + lane / 16 * 8]);
        mma_f16(values[j], weights[step].words, {b[0], b[1]});
        mma_f16(values[j + 1], weights[step].words, {b[2], b[3]});
      }
    }
  }
};

template <int Rows, int Columns>
struct bf16_operands {
  std::uint32_t rows[Rows][4];
  std::uint32_t columns[Columns][4];

  template <class Row, class Column>
  STRATA_DEVICE void load(Row row, Column column) {
    const int lane = lane_index();
#pragma unroll
    for (int f = 0; f < Rows; ++f) load_fragments(rows[f], row(f, lane % 16, lane / 16));
#pragma unroll
    for (int n = 0; n < Columns; ++n)
      load_fragments(columns[n], column(n, lane / 16 * 8 + lane % 8, lane / 8 % 2));
  }

  template <bool Crossed>
  STRATA_DEVICE void add_to(float (&sums)[Rows][2 * Columns][4]) const {
#pragma unroll
    for (int n = 0; n < 2 * Columns; ++n) {
      const std::uint32_t* pair = columns[n / 2] + n % 2 * 2;
      const std::uint32_t right[2] = {pair[Crossed ? 1 : 0], pair[Crossed ? 0 : 1]};
#pragma unroll
      for (int f = 0; f < Rows; ++f) mma_bf16(sums[f][n], rows[f], right);
    }
  }
};

/// Accumulates the dot products over 32 dimensions with two MMAs, from operands that never were in shared
/// memory. Each lane holds the eight dimensions from 8 * (lane % 4). That is not the instruction's own order,
/// but both operands share it, so the sum is right.
STRATA_DEVICE void multiply_runs(float (&sums)[4], const half_run<8>& upper, const half_run<8>& lower,
                                 const half_run<8>& column) {
#pragma unroll
  for (int i = 0; i < 4; i += 2) {
    mma_f16(sums, {upper.pairs[i], lower.pairs[i], upper.pairs[i + 1], lower.pairs[i + 1]},
            {column.pairs[i], column.pairs[i + 1]});
  }
}

}  // namespace strata::detail::gpu::warp_tile
