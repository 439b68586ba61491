#pragma once

// Which of the GGUFs in a repository or a folder a user means.

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "strata/gguf/names.hpp"

namespace strata::detail {

/// One model, in one file or in shards.
struct gguf_offer {
  std::string quant;               ///< As its name spells it: "UD-Q4_K_XL".
  std::vector<std::string> paths;  ///< Of the shards that exist, in order.

  bool complete() const;
};

/// The GGUFs of one role among `paths`, best default first: Q4_K_M, or else the nearest to four bits.
std::vector<gguf_offer> offers_among(std::span<const std::string> paths, gguf_role role = gguf_role::model);

enum class matching {
  exact,  ///< The quant, the folder or the file is named in full.
  loose,  ///< Failing that, words of the file's name will do: Q4_K_XL for UD-Q4_K_XL.
};

/// The offers that `wanted` can mean, in any letter case. An empty `wanted` means the first complete one.
std::vector<gguf_offer> offers_matching(std::span<const gguf_offer> offers, std::string_view wanted,
                                        matching how);

/// The one complete offer that `wanted` means, or an error that lists what `place` has.
gguf_offer choose_offer(std::span<const gguf_offer> offers, std::string_view wanted, std::string_view place);

}  // namespace strata::detail
