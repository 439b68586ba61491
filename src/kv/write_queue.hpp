#pragma once

#include <condition_variable>
#include <list>
#include <thread>

#include "blob_usage.hpp"
#include "disk_tier.hpp"

namespace strata::detail {

/// Conversations on their way to the disk, and the thread that takes them there.
class write_queue {
 public:
  /// The arguments must outlive it.
  write_queue(disk_tier& disk, const snapshot_format& format);
  /// Waits until all are written.
  ~write_queue();

  /// It never waits. If the disk has fallen more than `most_bytes` behind, it drops the conversations that
  /// have waited longest; but never the next to be written, nor this one.
  void add(shared_snapshot evicted, std::uint64_t most_bytes);
  /// Drops those with this label, and waits for one that is being written. False if there are none.
  bool erase_labelled(std::uint64_t label);

  /// Those that are not yet on the disk, oldest first.
  std::vector<shared_snapshot> contents() const;
  /// The RAM that they take.
  std::uint64_t bytes() const;
  /// Waits until they take at most so much. With 0, it waits until all are written.
  void wait_for(std::uint64_t most_bytes) const;

 private:
  using position = std::list<shared_snapshot>::iterator;

  position erase(position where);
  void work();

  disk_tier& disk_;
  const snapshot_format& format_;
  mutable std::mutex mutex_;
  mutable std::condition_variable changed_;
  std::list<shared_snapshot> queue_;  ///< The first is the thread's, which alone may remove it.
  blob_usage ram_usage_;
  bool cleaned_up_ = false, closing_ = false;
  std::thread thread_;
};

}  // namespace strata::detail
