#pragma once

// Tensor-core matmuls and asynchronous copies: the last part of device.hpp.
//
// Fragments are laid out as in PTX's mma. A matmul's inner dimension is one or two halves of four 32-bit
// words. With g = lane / 4 and t = lane % 4, in half h, a[2h] is word t of row g, a[2h + 1] is word t of row
// g + 8, and b[h] is word t of column g. The sums c are at (row, column) (g, 2t), (g, 2t + 1), (g + 8, 2t)
// and (g + 8, 2t + 1).

#include "gpu/portable.hpp"

namespace strata::detail::gpu {

#ifndef STRATA_PORTABLE_KERNELS

// A device.hpp says which matrix instructions there are: NVIDIA's (STRATA_MMA), AMD's (STRATA_WMMA, see
// gpu/matrix/wmma.hpp) or neither. Only STRATA_MMA may affect a launch, since a build for Radeons compiles
// its host code once for GPUs with and without WMMA.
#define STRATA_MMA

STRATA_DEVICE std::uint32_t shared_address(const void* shared) {
  return static_cast<std::uint32_t>(__cvta_generic_to_shared(shared));
}

/// c += a * b, in the shape m16n8k16.
STRATA_DEVICE void mma_s8(int (&c)[4], const std::uint32_t (&a)[2], const std::uint32_t (&b)[1]) {
#if __CUDA_ARCH__ >= 800
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
      : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(b[0]));
#else
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    asm volatile("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
                 : "+r"(c[2 * half]), "+r"(c[2 * half + 1])
                 : "r"(a[half]), "r"(b[0]));
  }
#endif
}

/// c += a * b, in the shape m16n8k32.
STRATA_DEVICE void mma_s8(int (&c)[4], const std::uint32_t (&a)[4], const std::uint32_t (&b)[2]) {
#if __CUDA_ARCH__ >= 800
  asm volatile(
      "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
#else
  mma_s8(c, {a[0], a[1]}, {b[0]});
  mma_s8(c, {a[2], a[3]}, {b[1]});
#endif
}

/// c += a * b, in the shape m16n8k16.
STRATA_DEVICE void mma_f16(float (&c)[4], const std::uint32_t (&a)[4], const std::uint32_t (&b)[2]) {
#if __CUDA_ARCH__ >= 800
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
#else
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    asm volatile(
        "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(b[half]));
  }
#endif
}

/// Loads four 8 x 8 matrices from shared memory. Lane 8m + r passes the address of row r (16 bytes) of matrix
/// m. Fragment m receives word t of that matrix's row g.
STRATA_DEVICE void load_fragments(std::uint32_t (&fragments)[4], const void* shared_row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(fragments[0]), "=r"(fragments[1]), "=r"(fragments[2]), "=r"(fragments[3])
               : "r"(shared_address(shared_row))
               : "memory");
}

/// Likewise, but fragment m receives 16-bit value g of rows 2t and 2t + 1 of matrix m.
STRATA_DEVICE void load_fragments_transposed(std::uint32_t (&fragments)[4], const void* shared_row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(fragments[0]), "=r"(fragments[1]), "=r"(fragments[2]), "=r"(fragments[3])
               : "r"(shared_address(shared_row))
               : "memory");
}

#endif

#if defined(STRATA_PORTABLE_KERNELS) || __CUDA_ARCH__ < 800

using portable::await_copies;
using portable::commit_copies;
using portable::copy_async16;

inline constexpr bool has_bf16_mma = false;

/// Kernels call this only if `has_bf16_mma`.
STRATA_DEVICE void mma_bf16(float (&)[4], const std::uint32_t (&)[4], const std::uint32_t (&)[2]) {
  __trap();
}

#else

inline constexpr bool has_bf16_mma = true;

/// c += a * b, in the shape m16n8k16.
STRATA_DEVICE void mma_bf16(float (&c)[4], const std::uint32_t (&a)[4], const std::uint32_t (&b)[2]) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

/// Starts an asynchronous copy of 16 bytes between 16-byte aligned addresses. If `wanted` is false, it reads
/// nothing and writes zeros.
STRATA_DEVICE void copy_async16(void* shared, const void* global, bool wanted = true) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :
               : "r"(shared_address(shared)), "l"(global), "r"(wanted ? 16 : 0)
               : "memory");
}

/// Commits the copies that this thread has started as one group.
STRATA_DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" : : : "memory"); }

/// Waits until at most the last `Pending` of this thread's committed groups are still in flight.
template <int Pending>
STRATA_DEVICE void await_copies() {
  asm volatile("cp.async.wait_group %0;" : : "n"(Pending) : "memory");
}

#endif

}  // namespace strata::detail::gpu
