#pragma once

// The primitives that a kernel may use, implemented for CUDA. Every vendor's device.hpp offers the same
// names, with the contracts stated here.

#include <cuda_runtime.h>

#include <cmath>
#include <type_traits>

#include "gpu/cuda_dialect.hpp"
#include "gpu/stream.hpp"
#include "strata/core/half.hpp"

#define STRATA_DEVICE __device__ __forceinline__

namespace strata::detail::gpu {

inline constexpr int warp_size = 32;
inline constexpr unsigned all_lanes = 0xFFFFFFFFU;

/// Requires a block that is one-dimensional, or whose width is a multiple of the warp size.
STRATA_DEVICE int lane_index() { return static_cast<int>(threadIdx.x % warp_size); }

STRATA_DEVICE void sync_block() { __syncthreads(); }
STRATA_DEVICE void sync_warp() { __syncwarp(); }

// All lanes of a warp must call the shuffles, the ballot and the reductions below together.

template <class T>
STRATA_DEVICE T shuffle(T value, int lane) {
  return __shfl_sync(all_lanes, value, lane);
}

template <class T>
STRATA_DEVICE T shuffle_xor(T value, int mask) {
  return __shfl_xor_sync(all_lanes, value, mask);
}

STRATA_DEVICE std::uint32_t ballot(bool predicate) { return __ballot_sync(all_lanes, predicate); }

template <class T>
inline constexpr bool reduces_at_once =
#if __CUDA_ARCH__ >= 800
    std::is_integral_v<T> && sizeof(T) == 4;
#else
    false;
#endif

/// Sums over the warp by adding the lanes 16, 8, 4, 2 and 1 apart in turn. Every lane gets the same bits.
template <class T>
STRATA_DEVICE T warp_sum(T value) {
  if constexpr (reduces_at_once<T>) {
    return __reduce_add_sync(all_lanes, value);
  } else {
#pragma unroll
    for (int mask = warp_size / 2; mask > 0; mask /= 2) value += shuffle_xor(value, mask);
    return value;
  }
}

template <class T>
STRATA_DEVICE T warp_max(T value) {
  if constexpr (reduces_at_once<T>) {
    return __reduce_max_sync(all_lanes, value);
  } else {
#pragma unroll
    for (int mask = warp_size / 2; mask > 0; mask /= 2) value = max(value, shuffle_xor(value, mask));
    return value;
  }
}

/// `sum` plus the products of four signed bytes with four signed bytes.
STRATA_DEVICE int dot4(std::uint32_t a, std::uint32_t b, int sum) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 610
  // The P100 lacks dp4a, but can multiply and add one signed byte of each word in an instruction.
  asm("vmad.s32.s32.s32 %0, %1.b0, %2.b0, %0;" : "+r"(sum) : "r"(a), "r"(b));
  asm("vmad.s32.s32.s32 %0, %1.b1, %2.b1, %0;" : "+r"(sum) : "r"(a), "r"(b));
  asm("vmad.s32.s32.s32 %0, %1.b2, %2.b2, %0;" : "+r"(sum) : "r"(a), "r"(b));
  asm("vmad.s32.s32.s32 %0, %1.b3, %2.b3, %0;" : "+r"(sum) : "r"(a), "r"(b));
  return sum;
#else
  return __dp4a(static_cast<int>(a), static_cast<int>(b), sum);
#endif
}

/// Byte i of the result is the byte of {low, high} that the low three bits of the selector's nibble i name.
STRATA_DEVICE std::uint32_t byte_perm(std::uint32_t low, std::uint32_t high, std::uint32_t selector) {
  return __byte_perm(low, high, selector);
}

/// Like `byte_perm`, but a nibble whose top bit is set fills its byte with the sign of the byte that it
/// names.
STRATA_DEVICE std::uint32_t byte_or_sign_perm(std::uint32_t low, std::uint32_t high, std::uint32_t selector) {
  std::uint32_t result;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(result) : "r"(low), "r"(high), "r"(selector));
  return result;
}

/// The bits of `set` where `mask` has ones, and elsewhere those of `clear`, in one instruction.
STRATA_DEVICE std::uint32_t select_bits(std::uint32_t mask, std::uint32_t set, std::uint32_t clear) {
  std::uint32_t result;
  asm("lop3.b32 %0, %1, %2, %3, 0xCA;" : "=r"(result) : "r"(mask), "r"(set), "r"(clear));
  return result;
}

STRATA_DEVICE int count_bits(std::uint32_t bits) { return __popc(bits); }

/// The index of the lowest set bit. `bits` must not be zero.
STRATA_DEVICE int lowest_bit(std::uint32_t bits) { return __ffs(static_cast<int>(bits)) - 1; }

/// Fast approximations, for results that need not match the CPU's to the bit.
STRATA_DEVICE float fast_exp(float x) { return __expf(x); }
STRATA_DEVICE float fast_exp2(float x) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}
STRATA_DEVICE float fast_reciprocal(float x) {
  float result;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

/// Rounds both to nearest fp16, and puts them in one word.
STRATA_DEVICE std::uint32_t pack_f16x2(float low, float high) {
#if __CUDA_ARCH__ >= 800
  std::uint32_t pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
#else
  return to_float16(low).bits | std::uint32_t{to_float16(high).bits} << 16;
#endif
}

/// a * b + c for each half of the words, as fp16.
STRATA_DEVICE std::uint32_t fma_f16x2(std::uint32_t a, std::uint32_t b, std::uint32_t c) {
  std::uint32_t pair;
  asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(pair) : "r"(a), "r"(b), "r"(c));
  return pair;
}

/// Returns the value before the addition.
template <class T>
STRATA_DEVICE T atomic_add(T* to, std::type_identity_t<T> value) {
  static_assert(std::is_integral_v<T>, "the order of a float sum must be fixed");
  return atomicAdd(to, value);
}

STRATA_DEVICE void fence_device() { __threadfence(); }
STRATA_DEVICE void fence_system() { __threadfence_system(); }

/// Loads without using a stale cached copy, for data that the host or another block may have written while
/// this kernel runs.
STRATA_DEVICE std::uint32_t load_fresh(const std::uint32_t* from) {
  std::uint32_t value;
  asm volatile("ld.relaxed.sys.global.u32 %0, [%1];" : "=r"(value) : "l"(from) : "memory");
  return value;
}

STRATA_DEVICE uint4 load_fresh(const uint4* from) {
  uint4 value;
  asm volatile("ld.relaxed.sys.global.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(value.x), "=r"(value.y), "=r"(value.z), "=r"(value.w)
               : "l"(from)
               : "memory");
  return value;
}

/// Loads weights that are read only once. A GPU that overlaps launches bypasses L1, which could be stale
/// before `await_inputs`. L2 is told to evict them first, or a layer's weights would push out the kernels'
/// code, and every launch would wait for its instructions to come from VRAM.
STRATA_DEVICE uint4 load_streamed(const uint4* from) {
  uint4 value;
#if __CUDA_ARCH__ >= 800
  std::uint64_t policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  asm volatile("ld.global.cg.L2::cache_hint.v4.u32 {%0, %1, %2, %3}, [%4], %5;"
               : "=r"(value.x), "=r"(value.y), "=r"(value.z), "=r"(value.w)
               : "l"(from), "l"(policy)
               : "memory");
#else
  asm volatile("ld.global.cg.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(value.x), "=r"(value.y), "=r"(value.z), "=r"(value.w)
               : "l"(from)
               : "memory");
#endif
  return value;
}

/// For flags between host and device: what was written before a `store_release` can be read after the
/// `load_acquire` that sees it.
STRATA_DEVICE std::uint32_t load_acquire(const std::uint32_t* flag) {
  std::uint32_t value;
  asm volatile("ld.acquire.sys.global.u32 %0, [%1];" : "=r"(value) : "l"(flag) : "memory");
  return value;
}

STRATA_DEVICE void store_release(std::uint32_t* flag, std::uint32_t value) {
  asm volatile("st.release.sys.global.u32 [%0], %1;" : : "l"(flag), "r"(value) : "memory");
}

/// A clock that every block shares. It may tick only once a microsecond.
STRATA_DEVICE std::uint64_t nanoseconds_now() {
  std::uint64_t now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

STRATA_DEVICE void prefetch_l2(const void* global) {
  asm volatile("prefetch.global.L2 [%0];" : : "l"(global));
}

/// The dynamic shared memory that the launch asked for.
template <class T>
STRATA_DEVICE T* dynamic_shared() {
  extern __shared__ __align__(128) unsigned char dynamic_shared_bytes[];
  return reinterpret_cast<T*>(dynamic_shared_bytes);
}

/// Lets the stream's next kernel start before this one ends (programmatic dependent launch). Every kernel
/// calls this early. The first call in a block counts for the whole block.
STRATA_DEVICE void release_dependents() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// Waits until the stream's earlier kernels have ended. Before this call, a thread may only read constant
/// weights.
STRATA_DEVICE void await_inputs() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" : : : "memory");
#endif
}

/// `arguments` points to a value for each of the kernel's parameters.
void launch_kernel(const stream& on, const void* kernel, dim3 grid, dim3 block, std::size_t shared_bytes,
                   void** arguments);

/// A grid with no blocks launches nothing.
template <class... Parameters>
void launch(const stream& on, kernel_entry<Parameters...> kernel, dim3 grid, dim3 block,
            std::size_t shared_bytes, std::type_identity_t<Parameters>... arguments) {
  void* pointers[] = {&arguments..., nullptr};
  launch_kernel(on, reinterpret_cast<const void*>(kernel.function), grid, block, shared_bytes, pointers);
}

}  // namespace strata::detail::gpu

#include "cuda/tensor_cores.hpp"
