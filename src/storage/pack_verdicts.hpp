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

/// A hash of the identities of a model's files, and of where its experts lie in them. It reads no weights.
using source_mark = std::array<std::uint64_t, 2>;
source_mark mark_of(std::span<const layer_experts> experts);

/// Remembers whether a pack holds a model's experts, so that the two are compared once and not at each start.
/// A verdict is about these very files as they are now: a copy or an edit of either has none. It is kept in
/// PACK.verified or, if that cannot be written, in the user's cache folder.
class pack_verdict {
 public:
  pack_verdict(const file& pack, const source_mark& source);

  /// Whether they were found to be the same. Unset if they have not been compared.
  std::optional<bool> recall() const;
  /// Whether there is a place to record it.
  bool prepare_to_record();
  void record(bool same);

 private:
  std::string line_for(bool same) const;

  std::string subject_;  ///< Names the model and the pack.
  std::vector<std::filesystem::path> places_;
  std::ofstream out_;
};

}  // namespace strata::detail
