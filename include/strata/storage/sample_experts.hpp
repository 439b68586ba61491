#pragma once

#include <filesystem>

#include "strata/os/file.hpp"
#include "strata/storage/concept.hpp"

namespace strata::detail {

/// Made-up experts in two files, for trying storage on. They lie as awkwardly as a GGUF allows: at odd
/// offsets, in sizes that differ by layer, with gate and up interleaved in one layer, and up to a file's last
/// byte.
class sample_experts {
 public:
  static constexpr int layers = 3;
  static constexpr int count = 24;

  explicit sample_experts(const std::filesystem::path& folder);
  sample_experts(const sample_experts&) = delete;
  sample_experts& operator=(const sample_experts&) = delete;

  const expert_catalogue& catalogue() const { return catalogue_; }
  const std::filesystem::path& path(int index) const { return files_[index].path(); }

  /// A context whose pinning always succeeds, and whose tasks run in turn.
  storage_context context(std::uint64_t budget) const;
  /// Whether a lease has the bytes that were written, by `parts` and by `packed`.
  bool matches(expert_id id, const expert_lease& lease) const;

 private:
  std::vector<std::vector<std::byte>> contents_;
  std::vector<file> files_;
  expert_catalogue catalogue_;
};

}  // namespace strata::detail
