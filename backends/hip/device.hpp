#pragma once

// The primitives that a kernel may use, implemented for AMD. backends/cuda/device.hpp states the contracts.
//
// A warp is 32 lanes everywhere. Where a wavefront has 64, each half of it is a warp. The compiler's built-in
// functions are preferred to HIP's own, which change from release to release.

#include <hip/hip_runtime.h>

#include <cmath>
#include <type_traits>

#include "gpu/cuda_dialect.hpp"
#include "gpu/stream.hpp"
#include "strata/core/half.hpp"

#define STRATA_DEVICE __device__ __forceinline__

// A kernel's arguments lie in constant memory already.
#ifndef __grid_constant__
#define __grid_constant__
#endif

// In HIP the members of these are proxies, from which a template would deduce the wrong type.
#define threadIdx dim3(threadIdx.x, threadIdx.y, threadIdx.z)
#define blockIdx dim3(blockIdx.x, blockIdx.y, blockIdx.z)
#define blockDim dim3(blockDim.x, blockDim.y, blockDim.z)
#define gridDim dim3(gridDim.x, gridDim.y, gridDim.z)

namespace strata::detail::gpu {

/// These hide HIP's `min` and `max`, which reject mixed types, and on the host truncate everything to int.
template <class A, class B, class Common = std::common_type_t<A, B>>
STRATA_HOST_DEVICE constexpr Common min(A a, B b) {
  if constexpr (std::is_floating_point_v<Common>) return __builtin_elementwise_min(Common(a), Common(b));
  return static_cast<Common>(b) < static_cast<Common>(a) ? b : a;
}

template <class A, class B, class Common = std::common_type_t<A, B>>
STRATA_HOST_DEVICE constexpr Common max(A a, B b) {
  if constexpr (std::is_floating_point_v<Common>) return __builtin_elementwise_max(Common(a), Common(b));
  return static_cast<Common>(a) < static_cast<Common>(b) ? b : a;
}

inline constexpr int warp_size = 32;

STRATA_DEVICE int lane_index() { return static_cast<int>(threadIdx.x % warp_size); }

/// Where this thread's warp starts in its wavefront: at 0 or 32.
STRATA_DEVICE int first_lane() {
#if defined(__GFX9__)
  return static_cast<int>(__lane_id() & warp_size);
#else
  return 0;
#endif
}

STRATA_DEVICE void sync_block() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

/// A wavefront's lanes run in lockstep, so this only stops the compiler from reordering.
STRATA_DEVICE void sync_warp() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

/// Kernels branch on a value shuffled from a fixed lane, and have barriers inside the branch. `readlane` lets
/// the compiler see that such a value is the same in all lanes.
STRATA_DEVICE int shuffle_word(int word, int lane) {
#if !defined(__GFX9__)
  if (__builtin_constant_p(lane)) return __builtin_amdgcn_readlane(word, lane);
#endif
  return __builtin_amdgcn_ds_bpermute((first_lane() | lane) * 4, word);
}

template <class T>
STRATA_DEVICE T shuffle(T value, int lane) {
  int words[ceil_div(sizeof(T), sizeof(int))] = {};
  __builtin_memcpy(words, &value, sizeof value);
#pragma unroll
  for (int& word : words) word = shuffle_word(word, lane & (warp_size - 1));
  __builtin_memcpy(&value, words, sizeof value);
  return value;
}

template <class T>
STRATA_DEVICE T shuffle_xor(T value, int mask) {
  return shuffle(value, lane_index() ^ mask);
}

STRATA_DEVICE std::uint32_t ballot(bool predicate) {
  return static_cast<std::uint32_t>(__ballot(predicate) >> first_lane());
}

template <class T>
STRATA_DEVICE T warp_sum(T value) {
#pragma unroll
  for (int mask = warp_size / 2; mask > 0; mask /= 2) value += shuffle_xor(value, mask);
  return value;
}

template <class T>
STRATA_DEVICE T warp_max(T value) {
#pragma unroll
  for (int mask = warp_size / 2; mask > 0; mask /= 2) value = max(value, shuffle_xor(value, mask));
  return value;
}

STRATA_DEVICE int dot4(std::uint32_t a, std::uint32_t b, int sum) {
#if defined(__GFX11__) || defined(__GFX12__)
  return __builtin_amdgcn_sudot4(true, static_cast<int>(a), true, static_cast<int>(b), sum, false);
#else
  return __builtin_amdgcn_sdot4(static_cast<int>(a), static_cast<int>(b), sum, false);
#endif
}

/// Byte i of the result is the byte of {low, high} that byte i of `choices` names.
STRATA_DEVICE std::uint32_t permute(std::uint32_t high, std::uint32_t low, std::uint32_t choices) {
  return __builtin_amdgcn_perm(high, low, choices);
}

STRATA_DEVICE int count_bits(std::uint32_t bits) { return __builtin_popcount(bits); }
STRATA_DEVICE int lowest_bit(std::uint32_t bits) { return __builtin_ctz(bits); }

STRATA_DEVICE float fast_exp2(float x) { return __builtin_amdgcn_exp2f(x); }
STRATA_DEVICE float fast_exp(float x) { return fast_exp2(x * 1.44269504F); }
STRATA_DEVICE float fast_reciprocal(float x) { return __builtin_amdgcn_rcpf(x); }

/// Converts each value separately, because AMD's packed conversion rounds towards zero.
STRATA_DEVICE std::uint32_t pack_f16x2(float low, float high) {
  return to_float16(low).bits | std::uint32_t{to_float16(high).bits} << 16;
}

STRATA_DEVICE std::uint32_t fma_f16x2(std::uint32_t a, std::uint32_t b, std::uint32_t c) {
  using pair = _Float16 __attribute__((ext_vector_type(2)));
  return bits_as<std::uint32_t>(
      __builtin_elementwise_fma(bits_as<pair>(a), bits_as<pair>(b), bits_as<pair>(c)));
}

template <class T>
STRATA_DEVICE T atomic_add(T* to, std::type_identity_t<T> value) {
  static_assert(std::is_integral_v<T>, "the order of a float sum must be fixed");
  return __hip_atomic_fetch_add(to, value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
}

STRATA_DEVICE void fence_device() { __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "agent"); }
STRATA_DEVICE void fence_system() { __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, ""); }

STRATA_DEVICE std::uint32_t load_fresh(const std::uint32_t* from) {
  return __hip_atomic_load(from, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_SYSTEM);
}

/// There is no 16-byte atomic load. A volatile load also bypasses the compute unit's caches, and the GPU's
/// shared cache does not hold coherent host memory.
STRATA_DEVICE uint4 load_fresh(const uint4* from) {
  using words = std::uint32_t __attribute__((ext_vector_type(4)));
  const words value = *reinterpret_cast<const volatile words*>(from);
  return {value.x, value.y, value.z, value.w};
}

STRATA_DEVICE uint4 load_streamed(const uint4* from) { return *from; }

STRATA_DEVICE std::uint32_t load_acquire(const std::uint32_t* flag) {
  return __hip_atomic_load(flag, __ATOMIC_ACQUIRE, __HIP_MEMORY_SCOPE_SYSTEM);
}

STRATA_DEVICE void store_release(std::uint32_t* flag, std::uint32_t value) {
  __hip_atomic_store(flag, value, __ATOMIC_RELEASE, __HIP_MEMORY_SCOPE_SYSTEM);
}

/// Reads the real-time counter, whose rate is independent of the shader clock. It runs at 100 MHz on RDNA. On
/// gfx906 it may be as slow as 25 MHz, which only lengthens a deadline.
STRATA_DEVICE std::uint64_t nanoseconds_now() {
  constexpr std::uint64_t tick = 10;
#if defined(__GFX11__) || defined(__GFX12__)
  constexpr unsigned get_real_time = 0x83;
  return tick * __builtin_amdgcn_s_sendmsg_rtnl(get_real_time);
#else
  return tick * __builtin_amdgcn_s_memrealtime();
#endif
}

STRATA_DEVICE void prefetch_l2(const void* /*global*/) {}

template <class T>
STRATA_DEVICE T* dynamic_shared() {
  extern __shared__ __align__(16) unsigned char dynamic_shared_bytes[];
  return reinterpret_cast<T*>(dynamic_shared_bytes);
}

/// These do nothing, since on AMD a kernel starts only when the previous one has ended.
STRATA_DEVICE void release_dependents() {}
STRATA_DEVICE void await_inputs() {}

void launch_kernel(const stream& on, const void* kernel, dim3 grid, dim3 block, std::size_t shared_bytes,
                   void** arguments);

template <class... Parameters>
void launch(const stream& on, kernel_entry<Parameters...> kernel, dim3 grid, dim3 block,
            std::size_t shared_bytes, std::type_identity_t<Parameters>... arguments) {
  void* pointers[] = {&arguments..., nullptr};
  launch_kernel(on, reinterpret_cast<const void*>(kernel.function), grid, block, shared_bytes, pointers);
}

}  // namespace strata::detail::gpu

#include "hip/matrix_cores.hpp"
