#pragma once

// Matrix-core matmuls, and fallbacks for what AMD's GPUs have no instruction for: the last part of
// device.hpp.

#include "gpu/portable.hpp"
#include "hip/bytes.hpp"
#include "hip/wmma.hpp"

#if defined(STRATA_PORTABLE_KERNELS) || !(defined(__GFX11__) || defined(__GFX12__))

namespace strata::detail::gpu {

using portable::mma_bf16;
using portable::mma_f16;
using portable::mma_s8;

inline constexpr bool has_bf16_mma = false;

}  // namespace strata::detail::gpu

#else

#ifdef __GFX12__
#define STRATA_WMMA 4
#define STRATA_WMMA_OF(types) __builtin_amdgcn_wmma_##types##_w32_gfx12
#else
#define STRATA_WMMA 3
#define STRATA_WMMA_OF(types) __builtin_amdgcn_wmma_##types##_w32
#endif

namespace strata::detail::gpu {
namespace amd {

#ifdef __GFX12__
using layout = rdna4;
#else
using layout = rdna3;
#endif

template <class T, int Count>
using vector = T __attribute__((ext_vector_type(Count)));

/// One int8 WMMA: returns `sums` plus the matmul over 16 elements of the inner dimension.
STRATA_DEVICE vector<int, 8> multiply_bytes(const std::uint32_t* a, const std::uint32_t* b,
                                            vector<int, 8> sums) {
  using bytes = vector<int, layout::words>;
  const operands<layout, 1> own(a, b);
  return STRATA_WMMA_OF(i32_16x16x16_iu8)(true, bits_as<bytes>(own.rows), true, bits_as<bytes>(own.columns),
                                          sums, false);
}

}  // namespace amd

inline constexpr bool has_bf16_mma = true;

STRATA_DEVICE void mma_s8(int (&c)[4], const std::uint32_t (&a)[2], const std::uint32_t (&b)[1]) {
  amd::add_sums(c, amd::multiply_bytes(a, b, 0));
}

STRATA_DEVICE void mma_s8(int (&c)[4], const std::uint32_t (&a)[4], const std::uint32_t (&b)[2]) {
  amd::add_sums(c, amd::multiply_bytes(a + 2, b + 1, amd::multiply_bytes(a, b, 0)));
}

STRATA_DEVICE void mma_f16(float (&c)[4], const std::uint32_t (&a)[4], const std::uint32_t (&b)[2]) {
  using halves = amd::vector<_Float16, 4 * amd::layout::words>;
  const amd::operands<amd::layout, 2> own(a, b);
  amd::add_sums(c, STRATA_WMMA_OF(f32_16x16x16_f16)(bits_as<halves>(own.rows), bits_as<halves>(own.columns),
                                                    amd::vector<float, 8>{}));
}

STRATA_DEVICE void mma_bf16(float (&c)[4], const std::uint32_t (&a)[4], const std::uint32_t (&b)[2]) {
  using halves = amd::vector<short, 4 * amd::layout::words>;
  const amd::operands<amd::layout, 2> own(a, b);
  amd::add_sums(c, STRATA_WMMA_OF(f32_16x16x16_bf16)(bits_as<halves>(own.rows), bits_as<halves>(own.columns),
                                                     amd::vector<float, 8>{}));
}

// WMMA's float sums can be off in the last bit even when they are small integers. Attention tolerates that,
// but the weight matmuls must match the CPU's integer sums exactly. These declarations make name lookup in
// their namespaces find the portable version first.
namespace decode {
using portable::mma_f16;
}
namespace prefill {
using portable::mma_f16;
}

}  // namespace strata::detail::gpu

#undef STRATA_WMMA_OF

#endif

namespace strata::detail::gpu {

using amd::byte_or_sign_perm;
using amd::byte_perm;
using amd::select_bits;
using portable::await_copies;
using portable::commit_copies;
using portable::copy_async16;
using portable::load_fragments;
using portable::load_fragments_transposed;

}  // namespace strata::detail::gpu
