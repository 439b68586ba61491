#pragma once

#include <map>

#include "strata/os/file_stamp.hpp"
#include "strata/storage/concept.hpp"

namespace strata {

/// Blocking reads of experts from the model's files, as a building block for a custom storage policy. It is
/// thread-safe.
class expert_reader {
 public:
  explicit expert_reader(const storage_context& context);

  /// The ranges of `expert_id::layer` (the number of MoE layers) and of `expert_id::index` in a layer.
  int layers() const { return static_cast<int>(catalogue_.size()); }
  int experts_in(int layer) const { return catalogue_[layer].shape.count; }

  /// The size of the buffer that `read` needs for this expert.
  std::size_t bytes_of(expert_id id) const { return catalogue_[id.layer].shape.packed_bytes(); }

  /// Reads an expert into `room`, in the packed layout that devices use: gate, up and down in one block.
  /// Returns a lease (concept.hpp) whose `parts` point into `room`. It does not keep `room` alive, and its
  /// `packed` is null. Throws `error` if the read fails, or if a file has changed since this reader was
  /// constructed.
  expert_lease read(expert_id id, std::span<std::byte> room) const;

 private:
  const detail::expert_catalogue& catalogue_;
  std::map<const detail::file*, detail::file_stamp> stamps_;
};

}  // namespace strata
