#pragma once

#include <span>
#include <vector>

#include "strata/model/description.hpp"

namespace strata::detail {

/// What a card brings to a split.
struct card_strength {
  double bytes = 0;             ///< That it may use.
  double bytes_per_second = 1;  ///< Reading them.
};

/// What the layers of a model weigh, on average, and what its last stage has beside them.
struct layer_weights {
  int layers = 0;
  double dense = 0;     ///< Read for every token.
  double sequence = 0;  ///< State and KV pages, at the full context.
  double experts = 0;
  double routed = 0;  ///< The experts that one token picks.
  double head = 0;
};

layer_weights weigh_layers(const model_description& model);

/// What the cards have left beside the dense weights and one full context.
double room_for_experts(const layer_weights& weights, std::span<const card_strength> cards);
/// Whether that holds so few of them that keys and values had better spill.
bool context_starves_cache(const layer_weights& weights, std::span<const card_strength> cards);

struct stage_choice {
  int card = 0;
  int layers = 0;
};

inline constexpr int least_automatic_layers = 3;

/// The contiguous stages, one on each card, that should give a token soonest. The cards keep their order
/// unless another one last is clearly better. There must be `least_automatic_layers` for each.
std::vector<stage_choice> choose_split(const layer_weights& weights, std::span<const card_strength> cards);

/// The share of picks that a cache with this share of the experts serves, by figures published for
/// Flash-Next.
double expected_hit_rate(double cached_share);

}  // namespace strata::detail
