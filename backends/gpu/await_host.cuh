#pragma once

// How a kernel waits for a flag in the host's mailbox. Reads of one cache line of pinned memory are
// serialised, at over a microsecond each, so only the first block to arrive polls the mailbox. It passes the
// outcome to the other blocks through device memory.

#include "device.hpp"
#include "gpu/moe_work_list.hpp"

namespace strata::detail::gpu {

#ifdef STRATA_SEGMENTED_STEPS

/// The host answered before this kernel was queued, so there is nothing to wait for.
template <class PassOn>
STRATA_DEVICE bool await_host(const std::uint32_t*, std::uint32_t, step_alarm&, host_relay&, PassOn pass_on) {
  pass_on();
  sync_block();
  return true;
}

#else

/// The timeout of a wait, well short of the 2 s after which Windows' watchdog resets the driver. After a
/// timeout, the host runs the step again.
inline constexpr std::uint64_t host_deadline_nanoseconds = 500'000'000;

/// Polls until the host stores `ticket` in `flag`, and returns true, or until the alarm is raised or the wait
/// times out, and returns false. A whole warp must call it.
STRATA_DEVICE bool poll_host(const std::uint32_t* flag, std::uint32_t ticket, step_alarm& alarm) {
  const std::uint64_t deadline = nanoseconds_now() + host_deadline_nanoseconds;
  for (;;) {
    // Lane 0 reads the flag and the other lanes the alarm, so that a poll is one PCIe round trip.
    const std::uint32_t seen = load_acquire(lane_index() == 0 ? flag : &alarm.state);
    if (shuffle(seen, 1) != step_alarm::quiet) return false;
    if (shuffle(seen, 0) == ticket) return true;
    if (lane_index() == 1 && nanoseconds_now() > deadline)
      store_release(&alarm.state, step_alarm::deadline_passed);
  }
}

/// Blocks the whole thread block until the host has stored `ticket` in `flag` and the first block to arrive
/// has called `pass_on()`, whose writes every block can then read. Returns false if the alarm is raised or
/// the wait times out.
template <class PassOn>
STRATA_DEVICE bool await_host(const std::uint32_t* flag, std::uint32_t ticket, step_alarm& alarm,
                              host_relay& relay, PassOn pass_on) {
  STRATA_SHARED(first, bool);
  STRATA_SHARED(outcome, std::uint32_t);
  if (threadIdx.x == 0) first = atomic_add(&relay.arrivals, 1) == 0;
  sync_block();

  if (!first) {
    if (threadIdx.x == 0) {
      do {
        outcome = load_fresh(&relay.outcome);
      } while (outcome == host_relay::unknown);
      fence_device();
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
  if (threadIdx.x == 0) {
    // Only this GPU reads the relay, and a fence for the whole system would wait for PCIe.
    fence_device();
    atomic_add(&relay.outcome, outcome);
  }
  return outcome == host_relay::answered;
}

#endif

}  // namespace strata::detail::gpu
