#pragma once

// The instructions of gpu/matrix/wmma.hpp, which includes this file.

#if STRATA_WMMA == 4
#define STRATA_WMMA_OF(types) __builtin_amdgcn_wmma_##types##_w32_gfx12
#else
#define STRATA_WMMA_OF(types) __builtin_amdgcn_wmma_##types##_w32
#endif

namespace strata::detail::gpu::wmma {

template <class T, int Count>
using registers = T __attribute__((ext_vector_type(Count)));

template <class Sum, class Instruction>
STRATA_DEVICE void update(Sum (&sums)[8], Instruction instruction) {
  const registers<Sum, 8> after =
      instruction(registers<Sum, 8>{sums[0], sums[1], sums[2], sums[3], sums[4], sums[5], sums[6], sums[7]});
#pragma unroll
  for (int i = 0; i < 8; ++i) sums[i] = after[i];
}

STRATA_DEVICE void multiply(int (&sums)[8], const operand<std::int8_t>& a, const operand<std::int8_t>& b) {
  using bytes = registers<int, lane_depth / 4>;
  constexpr bool is_signed = true, clamps = false;
  update(sums, [&](auto c) {
    return STRATA_WMMA_OF(i32_16x16x16_iu8)(is_signed, bits_as<bytes>(a), is_signed, bits_as<bytes>(b), c,
                                            clamps);
  });
}

STRATA_DEVICE void multiply(float (&sums)[8], const operand<float16>& a, const operand<float16>& b) {
  using halves = registers<_Float16, lane_depth>;
  update(sums,
         [&](auto c) { return STRATA_WMMA_OF(f32_16x16x16_f16)(bits_as<halves>(a), bits_as<halves>(b), c); });
}

STRATA_DEVICE void multiply(float (&sums)[8], const operand<bfloat16>& a, const operand<bfloat16>& b) {
  using halves = registers<short, lane_depth>;
  update(sums, [&](auto c) {
    return STRATA_WMMA_OF(f32_16x16x16_bf16)(bits_as<halves>(a), bits_as<halves>(b), c);
  });
}

STRATA_DEVICE void keep_order(float sum) { asm volatile("" : : "v"(sum) : "memory"); }

}  // namespace strata::detail::gpu::wmma

#undef STRATA_WMMA_OF
