#pragma once

#include <map>

#include "strata/os/file_stamp.hpp"
#include "strata/storage/concept.hpp"

namespace strata {

/// Plain reads of experts from the model's files, for a storage policy of one's own. Any thread may use it.
class expert_reader {
 public:
  explicit expert_reader(const storage_context& context);

  /// An `expert_id` counts the layers that have experts, and the experts in one of them.
  int layers() const { return static_cast<int>(catalogue_.size()); }
  int experts_in(int layer) const { return catalogue_[layer].shape.count; }

  /// The room that an expert needs.
  std::size_t bytes_of(expert_id id) const { return catalogue_[id.layer].shape.packed_bytes(); }

  /// Reads an expert into `room`, packed as a device takes it, and gives a lease that points there and holds
  /// nothing. Throws `error` if it cannot, or if a file has changed since this was made.
  expert_lease read(expert_id id, std::span<std::byte> room) const;

 private:
  const detail::expert_catalogue& catalogue_;
  std::map<const detail::file*, detail::file_stamp> stamps_;
};

}  // namespace strata
