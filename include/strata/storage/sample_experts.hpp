#pragma once

#include <filesystem>

#include "strata/os/file.hpp"
#include "strata/storage/concept.hpp"

namespace strata::detail {

/// Synthetic experts in two files, for testing storage policies. Their layout is as awkward as GGUF allows:
/// unaligned offsets, sizes that differ by layer, gate and up interleaved in one layer, and an expert that
/// ends at a file's last byte.
class sample_experts {
 public:
  static constexpr int layers = 3;
  static constexpr int count = 24;

  explicit sample_experts(const std::filesystem::path& folder);
  sample_experts(const sample_experts&) = delete;
  sample_experts& operator=(const sample_experts&) = delete;

  const expert_catalogue& catalogue() const { return catalogue_; }
  const std::filesystem::path& path(int index) const { return files_[index].path(); }

  /// A storage policy's constructor argument for these experts, in which pinning always succeeds and
  /// `for_each` runs its tasks sequentially.
  storage_context context(std::uint64_t budget) const;
  /// Whether both `parts` and `packed` (if set) of a lease point to the bytes that were written.
  bool matches(expert_id id, const expert_lease& lease) const;

 private:
  std::vector<std::vector<std::byte>> contents_;
  std::vector<file> files_;
  expert_catalogue catalogue_;
};

}  // namespace strata::detail
