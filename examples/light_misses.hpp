#pragma once

// A GPU's compiler sees this header too, so it includes nothing else.
#include <strata/routing/exact.hpp>

/// Nudges the router towards cached experts, and leaves out a miss that would count for little.
struct light_misses : strata::routing::exact {
  float bonus = 0.2F;
  float least_weight = 0.1F;

  STRATA_HOST_DEVICE float score(float logit, bool cached) const { return cached ? logit + bonus : logit; }
  STRATA_HOST_DEVICE bool skips(int /*rank*/, float weight) const { return weight < least_weight; }
};
