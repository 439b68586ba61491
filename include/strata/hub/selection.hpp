#pragma once

// Chooses among the GGUF files in a repository or folder, by the quantisation that a user names.

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "strata/gguf/names.hpp"

namespace strata::detail {

/// One quantisation of a model, as a single file or as shards.
struct gguf_offer {
  std::string quant;               ///< As the file name spells it, such as "UD-Q4_K_XL".
  std::vector<std::string> paths;  ///< The shards that are present, in order.

  bool complete() const;
};

/// Groups the GGUFs in `paths` that have this `role`, sorted so that the best default is first: Q4_K_M, or
/// else the quantisation nearest to four bits.
std::vector<gguf_offer> offers_among(std::span<const std::string> paths, gguf_role role = gguf_role::model);

enum class matching {
  exact,  ///< The quant, the folder or the file is named in full.
  loose,  ///< If nothing matches exactly, part of the file name will do: Q4_K_XL finds UD-Q4_K_XL.
};

/// The offers that match `wanted`, ignoring case. An empty `wanted` matches the first complete one.
std::vector<gguf_offer> offers_matching(std::span<const gguf_offer> offers, std::string_view wanted,
                                        matching how);

/// Leaves out the draft models that `wanted` would choose, unless it names one's file. `is_draft` may have to
/// fetch a header, so it is asked only about offers that would be chosen.
std::vector<gguf_offer> without_draft_models(std::vector<gguf_offer> offers, std::string_view wanted,
                                             const std::function<bool(const gguf_offer&)>& is_draft);

/// Returns the one complete offer that matches `wanted`, or throws an error that lists what `place` has.
gguf_offer choose_offer(std::span<const gguf_offer> offers, std::string_view wanted, std::string_view place);

}  // namespace strata::detail
