#pragma once

#include <deque>
#include <vector>

#include "gpu/vendor.hpp"

namespace strata::detail::gpu {

/// A stream and its fences, whose serial numbers start at 1. It keeps an event for each fence that is not yet
/// known to be reached, and recycles the other events.
class work_queue {
 public:
  explicit work_queue(const vendor::card& card);

  const stream& on() const { return stream_; }

  /// Ensures that the device starts on all the queued work, even if the host makes no further driver call.
  void flush() const;

  /// Adds a fence, flushes, and returns the fence's serial number.
  std::uint64_t mark();
  bool reached(std::uint64_t serial);
  void wait(std::uint64_t serial);
  /// Makes `other` wait until this stream has reached the fence.
  void hold(const stream& other, std::uint64_t serial) const;

 private:
  const vendor::handle& event_of(std::uint64_t serial) const { return pending_.at(serial - reached_ - 1); }
  void retire_through(std::uint64_t serial);

  vendor::handle owner_;
  stream stream_;
  bool needs_flushing_;
  std::uint64_t reached_ = 0;
  std::deque<vendor::handle> pending_;
  std::vector<vendor::handle> spare_;
};

}  // namespace strata::detail::gpu
