#pragma once

// The DRY penalty, which discourages a reply from repeating a run of earlier tokens.

#include <map>
#include <span>

#include "strata/generation.hpp"

namespace strata::detail {

/// Returns the amount to subtract from the logit of each token that would extend a repeat at the end of
/// `before`. `options.dry_breakers` must be sorted, and none may be empty. The time is linear in the window.
std::map<token_id, float> dry_penalties(const sampling_options& options, std::span<const token_id> before);

}  // namespace strata::detail
