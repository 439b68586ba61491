#pragma once

// The device intrinsics that kernels use, emulated on the CPU. backends/cuda/device.hpp states the contracts.

#include <bit>

#include "driver.hpp"
#include "features.hpp"
#include "gpu/cuda_dialect.hpp"
#include "gpu/stream.hpp"
#include "scheduler.hpp"
#include "strata/core/half.hpp"

#define STRATA_DEVICE inline

namespace strata::detail::gpu {

inline constexpr int warp_size = 32;

inline int lane_index() { return static_cast<int>(threadIdx.x % warp_size); }

namespace emulator {

/// A warp shuffle: returns the `bits` that lane `lane` passed or, if `relative`, that lane (own ^ `lane`)
/// did.
std::uint64_t exchange(std::uint64_t bits, int lane, bool relative);

template <class T>
T exchange_value(T value, int lane, bool relative) {
  static_assert(std::is_arithmetic_v<T>, "a card shuffles only numbers");
  std::uint64_t bits = 0;
  memcpy(&bits, &value, sizeof value);
  bits = exchange(bits, lane, relative);
  memcpy(&value, &bits, sizeof value);
  return value;
}

void require_whole_warp(void* const* operands);

template <class T, class Combine>
void reduce(void* const* operands) {
  require_whole_warp(operands);
  const auto at = [&](int lane) -> T& { return *static_cast<T*>(operands[lane]); };
  for (int apart = warp_size / 2; apart > 0; apart /= 2) {
    for (int lane = 0; lane < apart; ++lane) at(lane) = Combine{}(at(lane), at(lane + apart));
  }
  for (int lane = 1; lane < warp_size; ++lane) at(lane) = at(0);
}

/// A maximum that ignores a NaN operand, as a GPU's does.
struct greater_of {
  template <class T>
  T operator()(T a, T b) const {
    return a < b || std::isnan(a) ? b : a;
  }
};

}  // namespace emulator

inline void sync_block() { emulator::meet_block(); }
void sync_warp();

template <class T>
T shuffle(T value, int lane) {
  return emulator::exchange_value(value, lane, false);
}

template <class T>
T shuffle_xor(T value, int mask) {
  return emulator::exchange_value(value, mask, true);
}

std::uint32_t ballot(bool predicate);

template <class T>
T warp_sum(T value) {
  emulator::meet_warp(emulator::reduce<T, std::plus<>>, &value);
  return value;
}

template <class T>
T warp_max(T value) {
  emulator::meet_warp(emulator::reduce<T, emulator::greater_of>, &value);
  return value;
}

int dot4(std::uint32_t a, std::uint32_t b, int sum);
std::uint32_t byte_perm(std::uint32_t low, std::uint32_t high, std::uint32_t selector);

inline std::uint32_t byte_or_sign_perm(std::uint32_t low, std::uint32_t high, std::uint32_t selector) {
  std::uint32_t result = byte_perm(low, high, selector & 0x7777);
  for (int i = 0; i < 4; ++i) {
    const std::uint32_t byte = 0xFFU << 8 * i;
    if (selector >> 4 * i & 8) result = result >> 8 * i & 0x80 ? result | byte : result & ~byte;
  }
  return result;
}

inline std::uint32_t select_bits(std::uint32_t mask, std::uint32_t set, std::uint32_t clear) {
  return (set & mask) | (clear & ~mask);
}

inline int count_bits(std::uint32_t bits) { return std::popcount(bits); }
inline int lowest_bit(std::uint32_t bits) { return std::countr_zero(bits); }

inline float fast_exp(float x) { return std::exp(x); }
inline float fast_exp2(float x) { return std::exp2(x); }
inline float fast_reciprocal(float x) { return 1 / x; }

inline std::uint32_t pack_f16x2(float low, float high) {
  return to_float16(low).bits | std::uint32_t{to_float16(high).bits} << 16;
}

inline std::uint32_t fma_f16x2(std::uint32_t a, std::uint32_t b, std::uint32_t c) {
  const auto value = [](std::uint32_t bits) { return to_float(float16{static_cast<std::uint16_t>(bits)}); };
  return pack_f16x2(value(a) * value(b) + value(c), value(a >> 16) * value(b >> 16) + value(c >> 16));
}

template <class T>
T atomic_add(T* to, std::type_identity_t<T> value) {
  static_assert(std::is_integral_v<T>, "the order of a float sum must be fixed");
  return __atomic_fetch_add(to, value, __ATOMIC_RELAXED);
}

inline void fence_device() {}
inline void fence_system() { __atomic_thread_fence(__ATOMIC_SEQ_CST); }

inline std::uint32_t load_fresh(const std::uint32_t* from) { return __atomic_load_n(from, __ATOMIC_RELAXED); }
inline uint4 load_fresh(const uint4* from) { return *from; }
inline uint4 load_streamed(const uint4* from) { return *from; }
inline std::uint32_t load_acquire(const std::uint32_t* flag) {
  return __atomic_load_n(flag, __ATOMIC_ACQUIRE);
}
inline void store_release(std::uint32_t* flag, std::uint32_t value) {
  __atomic_store_n(flag, value, __ATOMIC_RELEASE);
}

inline std::uint64_t nanoseconds_now() { return emulator::read_clock(); }

inline void prefetch_l2(const void* /*global*/) {}

template <class T>
T* dynamic_shared() {
  return reinterpret_cast<T*>(emulator::dynamic_shared_bytes());
}

inline void release_dependents() {}
inline void await_inputs() { emulator::note_inputs_awaited(); }

void mma_s8(int (&c)[4], const std::uint32_t (&a)[2], const std::uint32_t (&b)[1]);
void mma_s8(int (&c)[4], const std::uint32_t (&a)[4], const std::uint32_t (&b)[2]);
void mma_f16(float (&c)[4], const std::uint32_t (&a)[4], const std::uint32_t (&b)[2]);
void mma_bf16(float (&c)[4], const std::uint32_t (&a)[4], const std::uint32_t (&b)[2]);
void load_fragments(std::uint32_t (&fragments)[4], const void* shared_row);
void load_fragments_transposed(std::uint32_t (&fragments)[4], const void* shared_row);

inline void copy_async16(void* shared, const void* global, bool wanted = true) {
  emulator::start_copy(shared, wanted ? global : nullptr);
}

inline void commit_copies() { emulator::close_batch(); }

template <int Pending>
void await_copies() {
  emulator::finish_batches(Pending);
}

template <class... Parameters>
void launch(const stream& on, kernel_entry<Parameters...> kernel, dim3 grid, dim3 block,
            std::size_t shared_bytes, std::type_identity_t<Parameters>... arguments) {
  emulator::enqueue(
      on, [=] { emulator::run_grid(grid, block, shared_bytes, [&] { kernel.function(arguments...); }); });
}

}  // namespace strata::detail::gpu
