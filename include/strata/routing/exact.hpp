#pragma once

// The concept of a routing policy, and the policy that routes exactly as the model was trained to.

#include <concepts>
#include <type_traits>

#include "strata/core/ids.hpp"
#include "strata/core/portable.hpp"

namespace strata {
namespace detail {

// Whether a policy has the overload of `score`, `swap_margin` or `skips` that also takes an `expert_id`.

template <class R>
concept scores_by_id = requires(const R& policy, float logit, expert_id expert) {
  { policy.score(logit, true, expert) } -> std::same_as<float>;
};

template <class R>
concept swaps_by_id = requires(const R& policy, int rank, expert_id expert) {
  { policy.swap_margin(rank, expert) } -> std::same_as<float>;
};

template <class R>
concept skips_by_id = requires(const R& policy, int rank, float weight, expert_id expert) {
  { policy.skips(rank, weight, expert) } -> std::same_as<bool>;
};

/// The policy is not const here, so that an `adjust_weight` which lacks `const` fails to compile instead of
/// being ignored.
template <class R>
concept adjusts_weights = requires(R& policy, int rank, float weight, expert_id expert) {
  policy.adjust_weight(rank, weight, expert);
};

// Each requirement has a name, so that the compiler's message says which function a policy lacks.
template <class R>
concept has_score = scores_by_id<R> || requires(const R& policy, float logit) {
  { policy.score(logit, true) } -> std::same_as<float>;
};
template <class R>
concept has_swap_margin = swaps_by_id<R> || requires(const R& policy, int rank) {
  { policy.swap_margin(rank) } -> std::same_as<float>;
};
template <class R>
concept has_skips = skips_by_id<R> || requires(const R& policy, int rank, float weight) {
  { policy.skips(rank, weight) } -> std::same_as<bool>;
};

}  // namespace detail

/// Turns a router's logits and the expert cache's contents into the experts to run. It never sees an expert's
/// weights, and the same code runs in the GPU's router kernel and on the CPU. Prefill always routes exactly.
/// An expert counts as cached if it was in VRAM when the decode step began. For each MoE layer and window
/// (the tokens of one decode step), in this order:
///
/// 1. Each token selects the top-k experts by `score(logit, cached)`, ties going to the lower id. A
///    selection's rank is its place in that order, from 0.
/// 2. By rising rank, a selected expert that is not cached is replaced by the cached expert with the greatest
///    logit that the token has not selected, if that logit is at most `swap_margin(rank)` lower. A negative
///    margin means never.
/// 3. The model's own gate function turns the selected experts' logits, not their scores, into weights. That
///    is a softmax over those logits, except with GLM's sigmoid router. Its "logits", in every step, are the
///    sigmoids plus the selection's biases, so their differences are much smaller. If the policy has
///    `adjust_weight(rank, weight, expert)`, its result replaces each weight.
/// 4. An expert that is not cached is left out if `skips(rank, weight)` holds for every selection of it in
///    the window.
///
/// Nothing renormalises the weights after step 3 or 4.
///
/// `score`, `swap_margin` and `skips` may each take an `expert_id` as a further, last argument, and that form
/// is preferred if there are both. The id names the expert that is being scored, replaced or skipped. Its
/// `layer` counts the whole model's MoE layers from 0, also on a layer split, and a draft layer comes last.
///
/// Each of these functions may be called any number of times and in any order, so its result must depend only
/// on the policy and the arguments. A policy usually derives from `routing::exact` and redefines the
/// functions that it changes.
template <class R>
concept routing_policy = std::is_trivially_copyable_v<R> && detail::has_score<R> &&
                         detail::has_swap_margin<R> && detail::has_skips<R>;

namespace routing {

/// Routes as the model was trained to, whatever is cached.
struct exact {
  STRATA_HOST_DEVICE static float score(float logit, bool /*cached*/) { return logit; }
  STRATA_HOST_DEVICE static float swap_margin(int /*rank*/) { return -1; }
  STRATA_HOST_DEVICE static bool skips(int /*rank*/, float /*weight*/) { return false; }
};

}  // namespace routing

namespace detail {

/// A policy applied to one MoE layer. Every back end's router calls the policy through this, which chooses at
/// compile time the overload of each function that the policy has: with an `expert_id` or without. `expert`
/// is an index within the layer.
template <routing_policy Routing>
struct layer_routing {
  const Routing& policy;
  int moe_layer;

  STRATA_HOST_DEVICE float score(float logit, bool cached, [[maybe_unused]] int expert) const {
    if constexpr (scores_by_id<Routing>) {
      return policy.score(logit, cached, expert_id{moe_layer, expert});
    } else {
      return policy.score(logit, cached);
    }
  }

  STRATA_HOST_DEVICE float swap_margin(int rank, [[maybe_unused]] int expert) const {
    if constexpr (swaps_by_id<Routing>) {
      return policy.swap_margin(rank, expert_id{moe_layer, expert});
    } else {
      return policy.swap_margin(rank);
    }
  }

  STRATA_HOST_DEVICE float adjust_weight([[maybe_unused]] int rank, float weight,
                                         [[maybe_unused]] int expert) const {
    if constexpr (adjusts_weights<Routing>) {
      return policy.adjust_weight(rank, weight, expert_id{moe_layer, expert});
    } else {
      return weight;
    }
  }

  STRATA_HOST_DEVICE bool skips(int rank, float weight, [[maybe_unused]] int expert) const {
    if constexpr (skips_by_id<Routing>) {
      return policy.skips(rank, weight, expert_id{moe_layer, expert});
    } else {
      return policy.skips(rank, weight);
    }
  }
};

}  // namespace detail
}  // namespace strata
