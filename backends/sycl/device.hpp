#pragma once

// The primitives that a kernel may use, implemented for SYCL. backends/cuda/device.hpp states the contracts.
//
// A block is a work-group, and a warp is a sub-group of 32. An Arc's matrix instructions (XMX) work on
// sub-groups of 8 or 16, so the kernels take their portable paths.

#include <cmath>
#include <sycl/atomic_fence.hpp>
#include <sycl/atomic_ref.hpp>
#include <sycl/builtins.hpp>
#include <sycl/ext/oneapi/free_function_queries.hpp>
#include <sycl/ext/oneapi/sub_group_mask.hpp>
#include <sycl/group_algorithm.hpp>
#include <sycl/group_barrier.hpp>

#include "launch.hpp"
#include "strata/core/half.hpp"
#include "strata/quant/piece.hpp"

#define STRATA_DEVICE inline __attribute__((always_inline))

// The driver compiles a kernel when it is first launched, so several small kernels are better than a large
// one.
#define STRATA_COMPILED_AT_LAUNCH

// SYCL has no use for launch bounds, so a constant that only they name is unused.
#pragma clang diagnostic ignored "-Wunused-const-variable"

#define threadIdx as_dim3(this_item().get_local_id())
#define blockIdx as_dim3(this_item().get_group().get_group_id())
#define blockDim as_dim3(this_item().get_local_range())
#define gridDim as_dim3(this_item().get_group_range())

/// SPIR-V's OpSDot, which SYCL has no function for. Format 0 means four bytes in each word.
SYCL_EXTERNAL [[gnu::const]] int __spirv_SDotKHR(int a, int b, int format);

namespace strata::detail::gpu {

STRATA_DEVICE sycl::nd_item<3> this_item() { return sycl::ext::oneapi::this_work_item::get_nd_item<3>(); }
STRATA_DEVICE sycl::sub_group this_warp() { return sycl::ext::oneapi::this_work_item::get_sub_group(); }

template <class Triple>
STRATA_DEVICE dim3 as_dim3(const Triple& of) {
  return {static_cast<unsigned>(of[2]), static_cast<unsigned>(of[1]), static_cast<unsigned>(of[0])};
}

STRATA_DEVICE int lane_index() { return static_cast<int>(threadIdx.x % warp_size); }

/// Unlike CUDA, SYCL needs every thread of the block at the same call.
STRATA_DEVICE void sync_block() { sycl::group_barrier(this_item().get_group()); }
STRATA_DEVICE void sync_warp() { sycl::group_barrier(this_warp()); }

template <class T>
STRATA_DEVICE T shuffle(T value, int lane) {
  return sycl::select_from_group(this_warp(), value, lane & (warp_size - 1));
}

template <class T>
STRATA_DEVICE T shuffle_xor(T value, int mask) {
  return sycl::permute_group_by_xor(this_warp(), value, mask);
}

STRATA_DEVICE std::uint32_t ballot(bool predicate) {
  std::uint32_t bits = 0;
  sycl::ext::oneapi::group_ballot(this_warp(), predicate).extract_bits(bits);
  return bits;
}

/// SYCL's own reduction adds in no stated order, so it serves only for integers.
template <class T>
STRATA_DEVICE T warp_sum(T value) {
  if constexpr (std::is_integral_v<T>) return sycl::reduce_over_group(this_warp(), value, sycl::plus<T>());
#pragma unroll
  for (int apart = warp_size / 2; apart > 0; apart /= 2) value += shuffle_xor(value, apart);
  return value;
}

template <class T>
STRATA_DEVICE T warp_max(T value) {
  return sycl::reduce_over_group(this_warp(), value, sycl::maximum<T>());
}

STRATA_DEVICE int dot4(std::uint32_t a, std::uint32_t b, int sum) {
  return sum + __spirv_SDotKHR(static_cast<int>(a), static_cast<int>(b), 0);
}

STRATA_DEVICE std::uint32_t select_bits(std::uint32_t mask, std::uint32_t set, std::uint32_t clear) {
  return sycl::bitselect(clear, set, mask);
}

STRATA_DEVICE std::uint32_t byte_perm(std::uint32_t low, std::uint32_t high, std::uint32_t selector) {
  return formats::choose_bytes(low, high, selector);
}

STRATA_DEVICE std::uint32_t byte_or_sign_perm(std::uint32_t low, std::uint32_t high, std::uint32_t selector) {
  const std::uint32_t chosen = byte_perm(low, high, selector);
  std::uint32_t wants_sign = 0;
#pragma unroll
  for (int i = 0; i < 4; ++i) wants_sign |= (selector >> (4 * i + 3) & 1) * 0xFF << 8 * i;
  return select_bits(wants_sign, (chosen >> 7 & 0x01010101U) * 0xFF, chosen);
}

STRATA_DEVICE int count_bits(std::uint32_t bits) { return static_cast<int>(sycl::popcount(bits)); }
STRATA_DEVICE int lowest_bit(std::uint32_t bits) { return static_cast<int>(sycl::ctz(bits)); }

STRATA_DEVICE float rsqrtf(float x) { return sycl::rsqrt(x); }
STRATA_DEVICE void sincosf(float x, float* sine, float* cosine) {
  *sine = sycl::sin(x), *cosine = sycl::cos(x);
}

// SYCL's `native` functions promise no accuracy, and the CPU's are too coarse for the delta rule.
STRATA_DEVICE float fast_exp(float x) { return sycl::exp(x); }
STRATA_DEVICE float fast_exp2(float x) { return sycl::exp2(x); }
STRATA_DEVICE float fast_reciprocal(float x) { return 1 / x; }

STRATA_DEVICE std::uint32_t pack_f16x2(float low, float high) {
  return sycl::bit_cast<std::uint32_t>(sycl::half2(low, high));
}

STRATA_DEVICE std::uint32_t fma_f16x2(std::uint32_t a, std::uint32_t b, std::uint32_t c) {
  const auto pair = [](std::uint32_t bits) { return sycl::bit_cast<sycl::half2>(bits); };
  return sycl::bit_cast<std::uint32_t>(sycl::fma(pair(a), pair(b), pair(c)));
}

template <class T>
STRATA_DEVICE T atomic_add(T* to, std::type_identity_t<T> value) {
  static_assert(std::is_integral_v<T>, "the order of a float sum must be fixed");
  return sycl::atomic_ref<T, sycl::memory_order::relaxed, sycl::memory_scope::device>(*to).fetch_add(value);
}

STRATA_DEVICE void fence_device() {
  sycl::atomic_fence(sycl::memory_order::acq_rel, sycl::memory_scope::device);
}

// An Arc promises no atomic access to the host's memory. None is needed, since steps are segmented: the host
// writes before it queues a kernel, and reads once that has ended. Nor do kernels overlap each other.

STRATA_DEVICE void fence_system() {}
STRATA_DEVICE void store_release(std::uint32_t* flag, std::uint32_t value) { *flag = value; }

template <class T>
STRATA_DEVICE T load_fresh(const T* from) {
  return *from;
}

STRATA_DEVICE uint4 load_streamed(const uint4* from) { return *from; }

STRATA_DEVICE void release_dependents() {}
STRATA_DEVICE void await_inputs() {}
STRATA_DEVICE void prefetch_l2(const void* /*global*/) {}

template <class T>
STRATA_DEVICE T* dynamic_shared() {
  return static_cast<T*>(oneapi::get_work_group_scratch_memory());
}

}  // namespace strata::detail::gpu

#include "gpu/portable.hpp"

namespace strata::detail::gpu {

using namespace portable;

inline constexpr bool has_bf16_mma = false;

}  // namespace strata::detail::gpu
