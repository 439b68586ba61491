#include "strata/runtime/plan/layer_split.hpp"

#include <algorithm>
#include <limits>
#include <numeric>

#include "strata/kv/offload.hpp"
#include "strata/kv/page_pool.hpp"
#include "strata/runtime/plan/speed_model.hpp"
#include "strata/runtime/stage/buffers.hpp"

namespace strata::detail {
namespace {

/// Another order of the GPUs must cut a token's time to this fraction to replace the given order.
constexpr double clear_win = 0.95;

struct timed_split {
  double seconds = std::numeric_limits<double>::infinity();
  std::vector<stage_choice> stages;
};

double stage_seconds(const layer_weights& weights, const card_strength& card, int layers, bool last) {
  const double dense = layers * weights.dense + (last ? weights.head : 0);
  const double room = card.bytes - dense - layers * weights.sequence;
  // A stage that does not fit costs more than any that does. The memory plan later reports the shortfall.
  if (room < 0) return 1 - room;
  const double cached = weights.experts > 0 ? std::min(1.0, room / (layers * weights.experts)) : 1;
  const bandwidths rates{.device = card.bytes_per_second, .host = calibration::assumed_miss_bandwidth};
  const double seconds =
      decode_floor({dense, layers * weights.routed}, expected_hit_rate(cached), rates).total();
  // A small penalty breaks ties in favour of the most even split, which leaves the most free VRAM on each
  // GPU and pipelines best.
  return seconds * (1 + 1e-3 * layers / weights.layers);
}

/// The fastest split with the GPUs in this order, by dynamic programming over the number of layers placed.
timed_split split_in_order(const layer_weights& weights, std::span<const card_strength> cards,
                           std::span<const int> order) {
  // best[n] is the fastest way to put the first n layers on the GPUs handled so far.
  std::vector<timed_split> best(weights.layers + 1);
  best[0].seconds = 0;
  for (const int card : order) {
    std::vector<timed_split> next(best.size());
    for (int all = 0; all <= weights.layers; ++all)
      for (int own = least_automatic_layers; own <= all; ++own) {
        const double seconds =
            best[all - own].seconds + stage_seconds(weights, cards[card], own, card == order.back());
        if (!(seconds < next[all].seconds)) continue;
        next[all] = {seconds, best[all - own].stages};
        next[all].stages.push_back({card, own});
      }
    best = std::move(next);
  }
  return best.back();
}

}  // namespace

layer_weights weigh_layers(const model_description& model) {
  const auto bytes_in = [](const weight_source& source) {
    return static_cast<double>(source.shape.row_bytes()) * source.shape.rows;
  };
  layer_weights weights{.layers = static_cast<int>(model.layers.size()),
                        .head = bytes_in(model.weights[model.head.index])};
  const double parts = weights.layers + (model.drafter ? 1 : 0);
  weights.dense = -weights.head / parts;
  for (const weight_source& source : model.weights) weights.dense += bytes_in(source) / parts;
  for (const layer_experts& moe_layer : model.experts) {
    weights.experts += static_cast<double>(moe_layer.packed_bytes()) / parts;
    weights.routed += static_cast<double>(moe_layer.shape.packed_bytes()) * moe_layer.shape.top_k / parts;
  }
  weights.sequence =
      static_cast<double>(page_pool::bytes_for(model, 1, device_pages(model, page_count(model.context)))) /
      parts;
  if (model.drafter) weights.head += weights.dense + weights.sequence;
  return weights;
}

double room_for_experts(const layer_weights& weights, std::span<const card_strength> cards) {
  double room = -weights.head - weights.layers * (weights.dense + weights.sequence);
  for (const card_strength& card : cards) room += card.bytes;
  return room;
}

bool context_starves_cache(const layer_weights& weights, std::span<const card_strength> cards) {
  return room_for_experts(weights, cards) < weights.layers * weights.experts / 10;
}

std::vector<stage_choice> choose_split(const layer_weights& weights, std::span<const card_strength> cards) {
  std::vector<int> given(cards.size());
  std::iota(given.begin(), given.end(), 0);
  timed_split best = split_in_order(weights, cards, given);
  best.seconds *= clear_win;
  for (int last = 0; last + 1 < std::ssize(given); ++last) {
    std::vector<int> order = given;
    std::rotate(order.begin() + last, order.begin() + last + 1, order.end());
    timed_split other = split_in_order(weights, cards, order);
    if (other.seconds < best.seconds) best = std::move(other);
  }
  return best.stages;
}

}  // namespace strata::detail
