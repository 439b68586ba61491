#pragma once

// The classes of warp_tile.hpp on AMD's WMMA. The instruction computes the transposed matmul: a tile's rows
// are its B operand. A lane then holds sums of one row only, which are also what it must supply when they
// become weights.

#include "gpu/matrix/warp_layout.hpp"
#include "gpu/matrix/wmma.hpp"

namespace strata::detail::gpu::warp_tile {

inline constexpr bool has_matrix_unit = true;

/// The column that this lane supplies as its row of A, so that the sums land where `own_column` says.
STRATA_DEVICE int supplied_column() {
  const int row = lane_index() % 16;
  return STRATA_WMMA == 3 ? (row & 12) | (row & 1) << 1 | (row >> 1 & 1) : row;
}

/// A lane's operand. `chunk(i)` returns the eight elements from `wmma::first_depth()` + 8i.
template <class Element, class Chunk>
STRATA_DEVICE wmma::operand<Element> operand_of(Chunk chunk) {
  wmma::operand<Element> operand;
#pragma unroll
  for (int i = 0; i < wmma::lane_depth / 8; ++i) {
    const half_run<8> run = chunk(i);
#pragma unroll
    for (int word = 0; word < 4; ++word) operand.words[4 * i + word] = run.pairs[word];
  }
  return operand;
}

/// One WMMA, into the lane's columns `first`, `first + stride` and so on.
template <int Parts, class Element>
STRATA_DEVICE void multiply_into(float (&sums)[Parts][4], int first, int stride,
                                 const wmma::operand<Element>& columns, const wmma::operand<Element>& rows) {
  float eight[8];
#pragma unroll
  for (int i = 0; i < 8; ++i) eight[i] = at(sums, 0, first + i * stride);
  wmma::multiply(eight, columns, rows);
#pragma unroll
  for (int i = 0; i < 8; ++i) at(sums, 0, first + i * stride) = eight[i];
}

template <int Depth>
class row_operand {
 public:
  template <class Own>
  STRATA_DEVICE row_operand(Own own, int valid) {
#pragma unroll
    for (int step = 0; step < Depth / 16; ++step)
      steps_[step] = operand_of<float16>(
          [&](int i) { return read_or_zeros<8>(own(0), 16 * step + wmma::first_depth() + 8 * i, valid); });
  }

  template <class Source, int Parts>
  STRATA_DEVICE void multiply(const Source& source, int first, float (&sums)[Parts][4]) const {
#pragma unroll
    for (int step = 0; step < Depth / 16; ++step) {
#pragma unroll
      for (int tile = 0; tile < Parts / 2; ++tile) {
        const auto chunk = [&](int i) {
          return source
              .template read<8>(16 * tile + supplied_column(),
                                first + 16 * step + wmma::first_depth() + 8 * i)
              .halves();
        };
        multiply_into(sums, 8 * tile, 1, operand_of<float16>(chunk), steps_[step]);
      }
      if (step % 4 == 3) wmma::keep_order(at(sums, 0, 0));
    }
  }

 private:
  wmma::operand<float16> steps_[Depth / 16];
};

struct weight_operand {
  std::uint32_t words[4];

  STRATA_DEVICE void set(int /*r*/, int c, float x, float y) { words[c / 2] = pack_f16x2(x, y); }

  /// On RDNA 3 a lane must also supply the weights that the row's other lane holds.
  STRATA_DEVICE wmma::operand<float16> whole() const {
    wmma::operand<float16> operand;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
#if STRATA_WMMA == 3
      const std::uint32_t other = shuffle_xor(words[i], lane_stride);
      operand.words[2 * i] = place_in_row() == 0 ? words[i] : other;
      operand.words[2 * i + 1] = place_in_row() == 0 ? other : words[i];
#else
      operand.words[i] = words[i];
#endif
    }
    return operand;
  }
};

/// A lane must supply one element of many source rows. So that it can load `adjacent` elements at once, a
/// group of that many WMMAs takes turns at the columns.
template <int Width>
struct weighted_sums {
  static constexpr int adjacent = STRATA_WMMA == 4 && Width % 64 == 0 ? 4 : 2;
  static_assert(Width % (16 * adjacent) == 0);
  STRATA_DEVICE static int column(int n) {
    return (n / (8 * adjacent) * 16 + wmma::sum_row(n / adjacent % 8)) * adjacent + n % adjacent;
  }

  float values[Width / 8][4] = {};

  template <int Steps, class Source>
  STRATA_DEVICE void add(const weight_operand (&weights)[Steps], const Source& source, int first) {
#pragma unroll
    for (int step = 0; step < Steps; ++step) {
      const wmma::operand<float16> rows = weights[step].whole();
#pragma unroll
      for (int group = 0; group < Width / (16 * adjacent); ++group) {
        half_run<adjacent> runs[wmma::lane_depth];
#pragma unroll
        for (int k = 0; k < wmma::lane_depth; ++k) {
          runs[k] = source
                        .template read<adjacent>(16 * step + wmma::first_depth() + k,
                                                 first + (16 * group + lane_index() % 16) * adjacent)
                        .halves();
        }
#pragma unroll
        for (int j = 0; j < adjacent; ++j)
          multiply_into(values, 8 * adjacent * group + j, adjacent, elements_at(runs, j), rows);
#pragma unroll
        for (int j = 0; j < adjacent; ++j) wmma::keep_order(at(values, 0, 8 * adjacent * group + j));
      }
    }
  }

 private:
  STRATA_DEVICE static wmma::operand<float16> elements_at(const half_run<adjacent> (&runs)[wmma::lane_depth],
                                                          int j) {
    wmma::operand<float16> operand;
#pragma unroll
    for (int k = 0; k < wmma::lane_depth; k += 2)
      operand.words[k / 2] =
          byte_perm(runs[k].pairs[j / 2], runs[k + 1].pairs[j / 2], j % 2 ? 0x7632 : 0x5410);
    return operand;
  }
};

/// Only the rows are kept in registers. The columns are read as they are multiplied.
template <int Rows, int Columns>
struct bf16_operands {
  wmma::operand<bfloat16> rows[Rows];
  const half_run<8>* columns[Columns][2];

  template <class Row, class Column>
  STRATA_DEVICE void load(Row row, Column column) {
#pragma unroll
    for (int f = 0; f < Rows; ++f)
      rows[f] = operand_of<bfloat16>(
          [&](int i) { return *as_chunk(row(f, own_row(0), wmma::first_depth() / 8 + i)); });
#pragma unroll
    for (int i = 0; i < 2 * Columns; ++i)
      columns[i / 2][i % 2] = as_chunk(column(i / 2, supplied_column(), wmma::first_depth() / 8 ^ i % 2));
  }

  template <bool Crossed>
  STRATA_DEVICE void add_to(float (&sums)[Rows][2 * Columns][4]) const {
#pragma unroll
    for (int n = 0; n < Columns; ++n) {
      const auto operand = operand_of<bfloat16>([&](int i) { return *columns[n][i ^ int{Crossed}]; });
#pragma unroll
      for (int f = 0; f < Rows; ++f) multiply_into(sums[f], 8 * n, 1, operand, rows[f]);
    }
  }

 private:
  STRATA_DEVICE static const half_run<8>* as_chunk(const void* address) {
    return static_cast<const half_run<8>*>(address);
  }
};

}  // namespace strata::detail::gpu::warp_tile
