#pragma once

// The functions through which the emulator's memory and its streams call each other.

#include <cstddef>

namespace strata::detail::gpu::emulator {

/// These throw `error`: the first if pinned memory has run out, and the second unless the range lies within
/// one allocation that the GPU can access.
void require_room_to_allocate();
void require_reachable(const void* start, std::size_t bytes);

/// Flushes every stream, and waits until the GPU is idle.
void finish_all_streams();

}  // namespace strata::detail::gpu::emulator
