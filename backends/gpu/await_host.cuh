#pragma once

#include "device.hpp"
#include "strata/backend/expert_operations.hpp"

namespace strata::detail::gpu {

inline constexpr std::uint64_t host_deadline_nanoseconds = 10'000'000'000;

/// Holds a whole block until the host has released `ticket` into `flag`. Returns false, in every thread, if
/// the alarm is raised or the deadline passes. Each block waits by itself, so none depends on another's
/// being resident.
STRATA_DEVICE bool await_host(const std::uint32_t* flag, std::uint32_t ticket, step_alarm& alarm) {
  __shared__ bool answered;
  if (threadIdx.x < warp_size) {
    const std::uint64_t start = nanoseconds_now();
    for (;;) {
      // One instruction asks for both, so that a poll is one trip over the link.
      const std::uint32_t seen = load_acquire(lane_index() == 0 ? flag : &alarm.state);
      const bool quiet = shuffle(seen, 1) == step_alarm::quiet;
      if (!quiet || shuffle(seen, 0) == ticket) {
        if (lane_index() == 0) answered = quiet;
        break;
      }
      if (lane_index() == 1 && nanoseconds_now() > start + host_deadline_nanoseconds) {
        store_release(&alarm.state, step_alarm::deadline_passed);
      }
    }
  }
  sync_block();
  return answered;
}

}  // namespace strata::detail::gpu
