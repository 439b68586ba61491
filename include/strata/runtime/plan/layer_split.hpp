#pragma once

// Chooses how many consecutive layers each GPU runs, by minimising the speed model's time for one token.

#include <span>
#include <vector>

#include "strata/model/description.hpp"

namespace strata::detail {

/// A GPU's capacity and speed.
struct card_strength {
  double bytes = 0;             ///< The VRAM that the engine may use.
  double bytes_per_second = 1;  ///< The bandwidth of that VRAM.
};

/// A model's sizes in bytes. All but `head` are for one layer, averaged over the layers.
struct layer_weights {
  int layers = 0;
  double dense = 0;     ///< The weights that every token reads.
  double sequence = 0;  ///< One sequence's recurrent state and KV cache, at the full context.
  double experts = 0;   ///< All routed experts.
  double routed = 0;    ///< The experts that one token selects.
  double head = 0;      ///< What only the last stage holds: the output head, and the draft layer if any.
};

layer_weights weigh_layers(const model_description& model);

/// The bytes of VRAM left for the expert cache, over all GPUs, after the dense weights and one full context.
double room_for_experts(const layer_weights& weights, std::span<const card_strength> cards);
/// Whether that room holds under a tenth of the experts, in which case the KV cache is better offloaded.
bool context_starves_cache(const layer_weights& weights, std::span<const card_strength> cards);

struct stage_choice {
  int card = 0;
  int layers = 0;
};

inline constexpr int least_automatic_layers = 3;

/// Returns one stage for each GPU, in pipeline order, with the lowest modelled time for a token. The GPUs
/// keep the given order unless moving one to the end saves 5%. The model must have at least
/// `least_automatic_layers` layers for each GPU.
std::vector<stage_choice> choose_split(const layer_weights& weights, std::span<const card_strength> cards);

}  // namespace strata::detail
