#pragma once

// Scores tokens from the sign bits of their rows in the output head. Each lane holds one token.

#include "cpu/kernels/kernels.hpp"
#include "cpu/kernels/simd/byte_dot.hpp"
#include "cpu/kernels/simd/tile.hpp"

namespace strata::detail::cpu::STRATA_SIMD {

inline void score_signs(const sign_job& job) {
  constexpr int bytes_ahead = 4096;
  const std::uint32_t* signs = job.signs;
  for (int column = 0; column < job.columns; column += 32) {
    ints inputs[8];
    STRATA_UNROLL
    for (int i = 0; i < 8; ++i) inputs[i] = splat(load<std::int32_t>(job.input + column + 4 * i));
    for (int token = 0; token < job.tokens; token += lanes, signs += lanes) {
      __builtin_prefetch(
          reinterpret_cast<const void*>(reinterpret_cast<std::uintptr_t>(signs) + bytes_ahead));
      const auto bits = load<words>(signs);
      ints scores[1][1] = {{load<ints>(job.scores + token)}};
      byte_dot<1, 8>::add(
          scores, [&](int /*tile*/, int i) STRATA_INLINE_LAMBDA { return byte_fields(bits, i, 1); },
          [&](int /*input*/, int i) STRATA_INLINE_LAMBDA { return inputs[i]; });
      store(job.scores + token, scores[0][0]);
    }
  }
}

}  // namespace strata::detail::cpu::STRATA_SIMD
