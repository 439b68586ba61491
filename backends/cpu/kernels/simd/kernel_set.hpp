#pragma once

// Assembles the `kernel_set` for one instruction set. The source file that includes this header first defines
// STRATA_SIMD as the namespace for its copy of the kernels.

#include "cpu/kernels/simd/elementwise.hpp"
#include "cpu/kernels/simd/float_matmul.hpp"
#include "cpu/kernels/simd/formats/grids.hpp"
#include "cpu/kernels/simd/formats/k_quants.hpp"
#include "cpu/kernels/simd/formats/small_blocks.hpp"
#include "cpu/kernels/simd/gemm.hpp"
#include "cpu/kernels/simd/gemv.hpp"
#include "cpu/kernels/simd/mixers.hpp"
#include "cpu/kernels/simd/signs.hpp"

namespace strata::detail::cpu::STRATA_SIMD {

inline void prepare(weight_format format, const float* values, int count, std::byte* out) {
  if (is_quantised(format)) {
    with_format(format, [&]<class Format>(Format) { prepare_quantised<Format>(values, count, out); });
  } else {
    std::memcpy(out, values, sizeof(float) * count);
  }
}

template <class Format, int Inputs = 1>
void multiply_quantised(const matmul_job& job) {
  if constexpr (Inputs > max_gemv_inputs) {
    gemm<Format>(job);
  } else {
    job.input_count == Inputs ? gemv<Format, Inputs>(job) : multiply_quantised<Format, Inputs + 1>(job);
  }
}

inline void multiply(const matmul_job& job) {
  if (is_quantised(job.format)) {
    with_format(job.format, [&]<class Format>(Format) { multiply_quantised<Format>(job); });
  } else if (job.exact) {
    with_float_format(job.format, [&]<class Element>(Element) { multiply_floats<Element, true>(job); });
  } else {
    with_float_format(job.format, [&]<class Element>(Element) { multiply_floats<Element, false>(job); });
  }
}

constexpr kernel_set kernels_for(instruction_set isa, const char* name) {
  return {isa,          name,         greater(gemm_tiles * lanes, 16),
          prepare,      multiply,     score_signs,
          apply_swiglu, apply_glu,    sigmoid_gate,
          greatest,     exponentials, to_halves,
          load_keys,    load_values,  accumulate,
          update_delta};
}

}  // namespace strata::detail::cpu::STRATA_SIMD
