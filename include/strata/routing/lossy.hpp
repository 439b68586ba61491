#pragma once

// Routing policies that trade a little accuracy for fewer cache misses. With any of them, the logits depend
// on which experts are cached.

#include "strata/routing/exact.hpp"

namespace strata::routing {

/// Adds `bonus` to the logits of cached experts when selecting the top-k. The weights ignore the bonus.
struct prior : exact {
  float bonus = 0.5F;

  STRATA_HOST_DEVICE float score(float logit, bool cached) const { return cached ? logit + bonus : logit; }
};

/// Replaces an uncached expert whose place in the token's top-k (from 0) is `first_rank` or later by a cached
/// one whose logit is within `margin`.
struct resident : exact {
  float margin = 0.5F;
  int first_rank = 6;

  STRATA_HOST_DEVICE float swap_margin(int rank) const { return rank >= first_rank ? margin : -1; }
};

/// Skips an uncached expert if every token of the decode step that selected it has it at place `first_rank`
/// or later (from 0) in its top-k.
struct tail_skip : exact {
  int first_rank = 7;

  STRATA_HOST_DEVICE bool skips(int rank, float /*weight*/) const { return rank >= first_rank; }
};

/// Combines three policies: the first scores the experts and adjusts their weights, the second swaps uncached
/// experts for cached ones, and the third skips uncached ones. `routing_policy` (exact.hpp) defines these
/// steps.
template <routing_policy Scoring, routing_policy Swapping, routing_policy Skipping>
struct composed {
  Scoring scoring;
  Swapping swapping;
  Skipping skipping;

  STRATA_HOST_DEVICE float score(float logit, bool cached) const { return scoring.score(logit, cached); }
  STRATA_HOST_DEVICE float swap_margin(int rank) const { return swapping.swap_margin(rank); }
  STRATA_HOST_DEVICE bool skips(int rank, float weight) const { return skipping.skips(rank, weight); }

  // These overloads, which take an expert's id, exist only if the policy that they forward to has them. The
  // router prefers them, so otherwise they would bypass a derived policy that redefines one of the three
  // functions above.

  STRATA_HOST_DEVICE float score(float logit, bool cached, expert_id expert) const
    requires detail::scores_by_id<Scoring>
  {
    return scoring.score(logit, cached, expert);
  }
  STRATA_HOST_DEVICE float swap_margin(int rank, expert_id expert) const
    requires detail::swaps_by_id<Swapping>
  {
    return swapping.swap_margin(rank, expert);
  }
  STRATA_HOST_DEVICE float adjust_weight(int rank, float weight, expert_id expert) const
    requires detail::adjusts_weights<Scoring>
  {
    return scoring.adjust_weight(rank, weight, expert);
  }
  STRATA_HOST_DEVICE bool skips(int rank, float weight, expert_id expert) const
    requires detail::skips_by_id<Skipping>
  {
    return skipping.skips(rank, weight, expert);
  }
};

/// Any combination of `prior`, `resident` and `tail_skip`, set at run time. By default it routes exactly.
struct tunable : composed<prior, resident, tail_skip> {
  constexpr tunable() : composed{{{}, 0}, {{}, -1}, {{}, INT32_MAX}} {}
};

}  // namespace strata::routing
