#pragma once

#include <unordered_map>

#include "strata/kv/snapshot.hpp"

namespace strata::detail {

using shared_snapshot = std::shared_ptr<const kv_snapshot>;

/// The bytes of a snapshot's KV pages and checkpoints.
std::uint64_t bytes_of(const kv_snapshot& snapshot);

/// Counts the RAM that a set of snapshots takes. A blob that several of them share is counted once.
class blob_usage {
 public:
  std::uint64_t bytes() const { return bytes_; }
  /// The bytes that dropping all the snapshots would free, while `in_use` is still held elsewhere.
  std::uint64_t bytes_beyond(const kv_snapshot& in_use) const;

  void add(const kv_snapshot& snapshot) { count_holders(snapshot, 1); }
  void remove(const kv_snapshot& snapshot) { count_holders(snapshot, -1); }

 private:
  void count_holders(const kv_snapshot& snapshot, int change);

  std::unordered_map<const page_buffer*, int> holders_;
  std::uint64_t bytes_ = 0;
};

}  // namespace strata::detail
