#pragma once

// Policies that trade a little of the answer for fewer misses. With any of them, results depend on what
// is cached.

#include "strata/routing/exact.hpp"

namespace strata::routing {

/// Favours cached experts by `bonus` when picking. The weights do not see it.
struct prior : exact {
  float bonus = 0.5F;

  STRATA_HOST_DEVICE float score(float logit, bool cached) const { return cached ? logit + bonus : logit; }
};

/// Replaces a miss of `first_rank` or later by a cached expert whose logit is within `margin`.
struct resident : exact {
  float margin = 0.5F;
  int first_rank = 6;

  STRATA_HOST_DEVICE float swap_margin(int rank) const { return rank >= first_rank ? margin : -1; }
};

/// Leaves out a miss that no row ranks before `first_rank`.
struct tail_skip : exact {
  int first_rank = 7;

  STRATA_HOST_DEVICE bool skips(int rank, float /*weight*/) const { return rank >= first_rank; }
};

/// Takes each step of routing from a policy of its own.
template <routing_policy Scoring, routing_policy Swapping, routing_policy Skipping>
struct composed {
  Scoring scoring;
  Swapping swapping;
  Skipping skipping;

  STRATA_HOST_DEVICE float score(float logit, bool cached) const { return scoring.score(logit, cached); }
  STRATA_HOST_DEVICE float swap_margin(int rank) const { return swapping.swap_margin(rank); }
  STRATA_HOST_DEVICE bool skips(int rank, float weight) const { return skipping.skips(rank, weight); }
};

/// Any blend of the three above, chosen at run time. It starts out exact.
struct tunable : composed<prior, resident, tail_skip> {
  constexpr tunable() : composed{{{}, 0}, {{}, -1}, {{}, INT32_MAX}} {}
};

}  // namespace strata::routing
