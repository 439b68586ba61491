#pragma once

#include <condition_variable>
#include <list>
#include <thread>

#include "blob_usage.hpp"
#include "disk_tier.hpp"

namespace strata::detail {

/// The snapshots that wait to be written to the disk tier, and the background thread that writes them.
class write_queue {
 public:
  /// The arguments must outlive it.
  write_queue(disk_tier& disk, const snapshot_format& format);
  /// Waits until all queued snapshots are written.
  ~write_queue();

  /// Queues a snapshot without blocking. If the queue then takes more than `most_bytes`, it drops the
  /// snapshots that have waited longest, but never the first in the queue or the new one.
  void add(shared_snapshot evicted, std::uint64_t most_bytes);
  /// Drops the queued snapshots with this label, and waits if one is being written. False if there are none.
  bool erase_labelled(std::uint64_t label);

  /// The snapshots that are not yet on disk, oldest first.
  std::vector<shared_snapshot> contents() const;
  /// The RAM that the queued snapshots take.
  std::uint64_t bytes() const;
  /// The part of it that is not also in `in_use`.
  std::uint64_t bytes_beyond(const kv_snapshot& in_use) const;
  /// Waits until the queued snapshots take at most `most_bytes`. With 0, it waits until all are written.
  void wait_for(std::uint64_t most_bytes) const;

 private:
  using position = std::list<shared_snapshot>::iterator;

  position erase(position where);
  void work();

  disk_tier& disk_;
  const snapshot_format& format_;
  mutable std::mutex mutex_;
  mutable std::condition_variable changed_;
  /// The writer thread works on the first, and only it may remove that one.
  std::list<shared_snapshot> queue_;
  blob_usage ram_usage_;
  bool cleaned_up_ = false, closing_ = false;
  std::thread thread_;
};

}  // namespace strata::detail
