#pragma once

#include <array>
#include <filesystem>
#include <fstream>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "strata/storage/catalogue.hpp"

namespace strata::detail {

/// A 128-bit hash of the identities of a model's files and of its experts' offsets. No weights are read for
/// it.
using source_mark = std::array<std::uint64_t, 2>;
source_mark mark_of(std::span<const layer_experts> experts);

/// Saves the result of comparing a pack (experts.bin; see storage/pack.hpp) with a model, so that they are
/// compared once and not at every start. A verdict applies only to these exact files: copying or editing
/// either one invalidates it. It is stored in PACK.verified or, if that cannot be written, in the user's
/// cache folder.
class pack_verdict {
 public:
  pack_verdict(const file& pack, const source_mark& source);

  /// Whether the pack (the copy of the experts in experts.bin) was found to match the model. Unset if they
  /// have not been compared.
  std::optional<bool> recall() const;
  /// Opens the file that `record` will append to: beside the pack, or else in the user's cache folder.
  /// Returns false if neither is writable.
  bool prepare_to_record();
  void record(bool same);

 private:
  std::string line_for(bool same) const;

  std::string subject_;  ///< Identifies the model and the pack.
  std::vector<std::filesystem::path> places_;
  std::ofstream out_;
};

}  // namespace strata::detail
