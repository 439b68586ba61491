#pragma once

#include <condition_variable>
#include <deque>
#include <thread>

#include "disk_shelf.hpp"
#include "ram_shelf.hpp"

namespace strata::detail {

/// Conversations on their way to the disk, and the thread that takes them there.
class outbox {
 public:
  explicit outbox(disk_shelf& disk);
  /// Waits until all are written.
  ~outbox();

  void add(shared_conversation leaving);
  /// Those that are not yet on the disk, oldest first.
  std::vector<shared_conversation> contents() const;
  /// Waits until it holds at most so many.
  void wait_for(std::size_t most) const;

 private:
  void work();

  disk_shelf& disk_;
  mutable std::mutex mutex_;
  mutable std::condition_variable changed_;
  std::deque<shared_conversation> queue_;  ///< The first is being written.
  bool tidied_ = false, closing_ = false;
  std::thread thread_;
};

}  // namespace strata::detail
