#pragma once

// Runs a kernel on the calling thread, one block after another, with a fibre for each GPU thread. A warp runs
// as far ahead of the others as it can, which exposes missing barriers.

#include <cstddef>
#include <cstdint>
#include <functional>

#include "builtins.hpp"

namespace strata::detail::gpu::emulator {

inline constexpr std::size_t max_shared_bytes = 64 << 10;

/// The byte that fills uninitialised memory. It reads as NaN in a float, and as -1 in an integer.
inline constexpr int poison = 0xFF;

/// Runs all blocks of a launch. Throws `error` if a GPU would refuse the launch, or if a thread faults.
void run_grid(dim3 grid, dim3 block, std::size_t shared_bytes, const std::function<void()>& kernel);

// The remaining functions may be called only from inside a kernel.

/// Abandons the launch, and makes `run_grid` throw with this cause.
[[noreturn]] void fault(const char* cause);

/// A warp-wide operation, given a pointer to each lane's operands. It is null for a lane that has returned.
using collective = void (*)(void* const* operands);

/// Waits for the warp's other lanes, which must pass the same `work`. The last lane to arrive runs it.
void meet_warp(collective work, void* operands);
void meet_block();

/// The device clock, in nanoseconds. Kernels read it only while they wait, so the watchdog is checked here.
std::uint64_t read_clock();

std::byte* dynamic_shared_bytes();
void note_inputs_awaited();

/// Starts a 16-byte asynchronous copy. The destination is poisoned at once, and filled only when the copy is
/// awaited. A null source fills it with zeros.
void start_copy(void* shared, const void* global);
void close_batch();
void finish_batches(int pending);

}  // namespace strata::detail::gpu::emulator
