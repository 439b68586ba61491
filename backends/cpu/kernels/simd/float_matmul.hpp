#pragma once

// Matmul with F32, F16 and BF16 weights, in register tiles of a few weight rows by a few inputs.

#include "cpu/kernels/kernels.hpp"
#include "cpu/kernels/simd/floats.hpp"
#include "cpu/kernels/simd/prefetch_cursor.hpp"
#include "strata/quant/arithmetic.hpp"

namespace strata::detail::cpu::STRATA_SIMD {

/// One register tile. If `Exact`, each dot product has the 32 partial sums that quant/arithmetic.hpp
/// prescribes; otherwise it has just one vector of partial sums.
template <class Element, bool Exact, int Rows, int Inputs>
class float_block {
 public:
  /// Computes one tile. Where the tile overhangs the job, the last row is repeated, and those results are
  /// discarded.
  [[gnu::noinline]] static void multiply(const matmul_job& job, int first_row, int first_input,
                                         std::uintptr_t prefetch) {
    const Element* rows[Rows];
    const float* inputs[Inputs];
    STRATA_UNROLL
    for (int r = 0; r < Rows; ++r)
      rows[r] = reinterpret_cast<const Element*>(job.weights) +
                std::size_t(lesser(first_row + r, job.rows - 1)) * job.columns;
    STRATA_UNROLL
    for (int i = 0; i < Inputs; ++i) inputs[i] = reinterpret_cast<const float*>(job.inputs[first_input + i]);

    float_block block;
    const std::size_t columns = job.columns, whole = columns - columns % step;
    for (std::size_t column = 0; column < whole; column += step) {
      prefetch_next<Rows * step * sizeof(Element)>(prefetch);
      block.add([&](int r, int at) STRATA_INLINE_LAMBDA { return load_floats(rows[r] + column + at); },
                [&](int i, int at) STRATA_INLINE_LAMBDA { return load_floats(inputs[i] + column + at); });
    }
    if (whole < columns) [[unlikely]] {
      // Weights are padded with -0 and inputs with +0. Their product is -0, and adding that changes no sum,
      // not even the sign of a zero.
      float last_rows[Rows][step], last_inputs[Inputs][step];
      STRATA_UNROLL
      for (int r = 0; r < Rows; ++r) pad(rows[r] + whole, columns - whole, -0.0F, last_rows[r]);
      STRATA_UNROLL
      for (int i = 0; i < Inputs; ++i) pad(inputs[i] + whole, columns - whole, 0.0F, last_inputs[i]);
      block.add([&](int r, int at) STRATA_INLINE_LAMBDA { return load_floats(last_rows[r] + at); },
                [&](int i, int at) STRATA_INLINE_LAMBDA { return load_floats(last_inputs[i] + at); });
    }
    block.write(job, first_row, first_input);
  }

 private:
  static constexpr int step = Exact ? float_lanes : lanes;
  static constexpr int slices = step / lanes;

  template <class T>
  [[gnu::noinline]] static void pad(const T* from, int count, float padding, float* to) {
    for (int i = 0; i < step; ++i) to[i] = i < count ? to_float(from[i]) : padding;
  }

  STRATA_INLINE void add(auto row_at, auto input_at) {
    STRATA_UNROLL
    for (int slice = 0; slice < slices; ++slice) {
      floats values[Inputs];
      STRATA_UNROLL
      for (int i = 0; i < Inputs; ++i) values[i] = input_at(i, slice * lanes);
      STRATA_UNROLL
      for (int r = 0; r < Rows; ++r) {
        const floats weights = row_at(r, slice * lanes);
        STRATA_UNROLL
        for (int i = 0; i < Inputs; ++i) {
          floats& sum = sums_[i][r][slice];
          sum = Exact ? fused(weights, values[i], sum) : multiply_add(weights, values[i], sum);
        }
      }
    }
  }

  STRATA_INLINE void write(const matmul_job& job, int first_row, int first_input) {
    STRATA_UNROLL
    for (int i = 0; i < Inputs; ++i) {
      float* out = job.outputs[first_input + i] + first_row;
      const auto row = [&](int r) STRATA_INLINE_LAMBDA { return fold_slices<1>(sums_[i][r], 0); };
      if constexpr (Rows == 1) {
        *out = sum_of(row(0));
      } else {
        const __m128 four = sums_of(row(0), row(1), row(2), row(3));
        if (first_row + Rows <= job.rows) [[likely]] {
          store(out, four);
        } else {
          _mm_maskstore_ps(
              out, _mm_cmpgt_epi32(_mm_set1_epi32(job.rows - first_row), _mm_setr_epi32(0, 1, 2, 3)), four);
        }
      }
    }
  }

  /// Adds the vectors sums[first], sums[first + Stride], ... as a binary tree, in the order that
  /// quant/arithmetic.hpp prescribes.
  template <int Stride>
  STRATA_INLINE static floats fold_slices(const floats* sums, int first) {
    if constexpr (Stride == slices) {
      return sums[first];
    } else {
      return fold_slices<2 * Stride>(sums, first) + fold_slices<2 * Stride>(sums, first + Stride);
    }
  }

  floats sums_[Inputs][Rows][slices] = {};
};

/// Multiplies the inputs from `first` on, `Inputs` at a time, and then the remainder.
template <class Element, bool Exact, int Rows, int Inputs>
void multiply_float_inputs(const matmul_job& job, int first) {
  const prefetch_cursor ahead(job, job.columns * sizeof(Element), Rows);
  for (; first + Inputs <= job.input_count; first += Inputs)
    for (int row = 0; row < job.rows; row += Rows)
      float_block<Element, Exact, Rows, Inputs>::multiply(job, row, first, ahead.from(row));
  if constexpr (Inputs > 1)
    if (first < job.input_count) multiply_float_inputs<Element, Exact, Rows, Inputs - 1>(job, first);
}

template <class Element, bool Exact>
void multiply_floats(const matmul_job& job) {
  constexpr int blocks = registers * 3 / 4 / (Exact ? float_lanes / lanes : 1);
  constexpr int rows = blocks < 12 ? 1 : 4;
  multiply_float_inputs<Element, Exact, rows, blocks / rows>(job, 0);
}

}  // namespace strata::detail::cpu::STRATA_SIMD
