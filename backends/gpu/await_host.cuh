#pragma once

// How a kernel waits for the host. Reads of one line of pinned memory take turns, at over a microsecond each,
// so only the first block to arrive reads the mailbox. It relays the outcome through device memory.

#include "device.hpp"
#include "gpu/moe_work_list.hpp"

namespace strata::detail::gpu {

/// Well short of the 2 s after which Windows' watchdog resets the driver. The host then does the step again.
inline constexpr std::uint64_t host_deadline_nanoseconds = 500'000'000;

/// For a whole warp. Says whether the host released `ticket` into `flag` with the alarm still quiet.
STRATA_DEVICE bool poll_host(const std::uint32_t* flag, std::uint32_t ticket, step_alarm& alarm) {
  const std::uint64_t deadline = nanoseconds_now() + host_deadline_nanoseconds;
  for (;;) {
    // One instruction asks for both, so that a poll is one trip over the link.
    const std::uint32_t seen = load_acquire(lane_index() == 0 ? flag : &alarm.state);
    if (shuffle(seen, 1) != step_alarm::quiet) return false;
    if (shuffle(seen, 0) == ticket) return true;
    if (lane_index() == 1 && nanoseconds_now() > deadline)
      store_release(&alarm.state, step_alarm::deadline_passed);
  }
}

/// Holds a whole block until the host has released `ticket` into `flag`, and the first block has called
/// `pass_on()`, whose writes all can then read. Returns false if the alarm is raised or the deadline passes.
template <class PassOn>
STRATA_DEVICE bool await_host(const std::uint32_t* flag, std::uint32_t ticket, step_alarm& alarm,
                              host_relay& relay, PassOn pass_on) {
  __shared__ bool first;
  __shared__ std::uint32_t outcome;
  if (threadIdx.x == 0) first = atomic_add(&relay.arrivals, 1) == 0;
  sync_block();

  if (!first) {
    if (threadIdx.x == 0) {
      do {
        outcome = load_acquire(&relay.outcome);
      } while (outcome == host_relay::unknown);
    }
    sync_block();
    return outcome == host_relay::answered;
  }

  if (threadIdx.x < warp_size) {
    const bool answered = poll_host(flag, ticket, alarm);
    if (threadIdx.x == 0) outcome = answered ? host_relay::answered : host_relay::alarmed;
  }
  sync_block();
  if (outcome == host_relay::answered) pass_on();
  sync_block();
  if (threadIdx.x == 0) store_release(&relay.outcome, outcome);
  return outcome == host_relay::answered;
}

}  // namespace strata::detail::gpu
