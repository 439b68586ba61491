#pragma once

#include <concepts>
#include <type_traits>

#include "strata/core/portable.hpp"

namespace strata {

/// Turns a router's logits and the cache's contents into the experts to run. It sees no bytes, and the same
/// code runs in the GPU's router kernel and in the CPU's. For each decode window, in this order:
///
/// 1. Each row picks the experts with the greatest `score(logit, cached)`, ties going to the lower id.
///    A pick's rank is its place in that order, from 0.
/// 2. By rising rank, a pick that is not cached is replaced by the cached expert with the greatest logit
///    that the row has not picked, if that logit is at most `swap_margin(rank)` lower. A negative margin
///    means never.
/// 3. The row's weights are the softmax of its picks' logits.
/// 4. An expert that is not cached is left out if `skips(rank, weight)` holds for every pick of it in the
///    window. The other weights stay as they are.
///
/// A policy derives from `routing::exact` and redefines the steps that it changes.
template <class R>
concept routing_policy = std::is_trivially_copyable_v<R> && requires(const R& policy, float value, int rank) {
  { policy.score(value, true) } -> std::same_as<float>;
  { policy.swap_margin(rank) } -> std::same_as<float>;
  { policy.skips(rank, value) } -> std::same_as<bool>;
};

namespace routing {

/// Routes as the model was trained to, whatever is cached.
struct exact {
  STRATA_HOST_DEVICE static float score(float logit, bool /*cached*/) { return logit; }
  STRATA_HOST_DEVICE static float swap_margin(int /*rank*/) { return -1; }
  STRATA_HOST_DEVICE static bool skips(int /*rank*/, float /*weight*/) { return false; }
};

}  // namespace routing
}  // namespace strata
