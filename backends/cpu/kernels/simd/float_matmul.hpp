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
  /// Computes one tile. Where the tile overhangs the job, the last row or input is repeated, and those
  /// results are discarded.
  [[gnu::noinline]] static void multiply(const matmul_job& job, int first_row, int first_input,
                                         std::uintptr_t prefetch) {
    const Element* rows[Rows];
    const float* inputs[Inputs];
    STRATA_UNROLL
    for (int r = 0; r < Rows; ++r)
      rows[r] = reinterpret_cast<const Element*>(job.weights) +
                std::size_t(lesser(first_row + r, job.rows - 1)) * job.columns;
    STRATA_UNROLL
    for (int i = 0; i < Inputs; ++i)
      inputs[i] = reinterpret_cast<const float*>(job.inputs[lesser(first_input + i, job.input_count - 1)]);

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
      STRATA_UNROLL
      for (int r = 0; r < Rows; ++r) {
        if (first_input + i < job.input_count && first_row + r < job.rows)
          job.outputs[first_input + i][first_row + r] = sum_of(fold_slices<1>(sums_[i][r], 0));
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

template <class Element, bool Exact>
void multiply_floats(const matmul_job& job) {
  constexpr int blocks = registers * 3 / 4 / (Exact ? float_lanes / lanes : 1);
  constexpr int rows = blocks < 12 ? 1 : 4, inputs = blocks / rows;
  const prefetch_cursor ahead(job, job.columns * sizeof(Element), rows);
  for (int input = 0; input < job.input_count; input += inputs) {
    const int left = job.input_count - input;
    const auto multiply = left == 1 ? float_block<Element, Exact, rows, 1>::multiply
                          : left <= inputs / 2
                              ? float_block<Element, Exact, rows, greater(inputs / 2, 1)>::multiply
                              : float_block<Element, Exact, rows, inputs>::multiply;
    for (int row = 0; row < job.rows; row += rows) multiply(job, row, input, ahead.from(row));
  }
}

}  // namespace strata::detail::cpu::STRATA_SIMD
