#include "strata/moe/replay.hpp"

#include <algorithm>
#include <numeric>

#include "strata/core/fail.hpp"
#include "strata/moe/expert_cache.hpp"

namespace strata {
namespace {

/// The distinct experts that a step runs, in ascending order.
std::vector<int> wants_of(std::span<const std::int32_t> selections) {
  std::vector<int> wants(selections.begin(), selections.end());
  std::erase_if(wants, [](int expert) { return expert < 0; });
  std::ranges::sort(wants);
  wants.erase(std::unique(wants.begin(), wants.end()), wants.end());
  return wants;
}

/// The engine's expert cache for one layer. Its experts have size zero, so it needs no memory.
class simulated_layer {
 public:
  simulated_layer(int layer, int experts, int slots, const replay_options& options)
      : admits_(options.admits),
        table_(experts),
        cache_({{.shape = {.count = experts}}}, slots, &nowhere_, table_.data(),
               detail::with_first_layer(options.eviction, layer)) {
    if (!options.preload) return;
    std::vector<int> all(experts);
    std::iota(all.begin(), all.end(), 0);
    admit(std::move(all), admission::better, {});
  }

  void run(const routed_tokens& tokens, replay_result& result) {
    std::vector<int> misses = wants_of(tokens.experts);
    result.wants += misses.size();
    result.hits += std::erase_if(misses, [&](int expert) { return cache_.holds({0, expert}); });
    // `every_miss` models the engine's fetch of a miss during the step, which comes before the scores are
    // updated and evicts none of the step's experts. The other rules model copies made after the step.
    const bool on_demand = admits_ == admission::every_miss;
    if (!on_demand) cache_.observe(tokens);
    result.copies +=
        admit(std::move(misses), admits_, tokens.experts.first(on_demand ? tokens.experts.size() : 0));
    if (on_demand) cache_.observe(tokens);
  }

 private:
  /// Caches the `candidates` that `rule` allows, highest score first, and returns how many got a slot.
  int admit(std::vector<int> candidates, admission rule, std::span<const std::int32_t> in_use) {
    const std::span<const float> scores = cache_.scores(0);
    std::ranges::stable_sort(candidates, std::greater{}, [&](int expert) { return scores[expert]; });
    int admitted = 0;
    for (const int expert : candidates) {
      if (rule != admission::every_miss && cache_.empty_slots(0) == 0 &&
          scores[expert] <= (rule == admission::better ? cache_.lowest_score(0) : cache_.admission_score(0)))
        break;
      if (cache_.claim({0, expert}, in_use) == nullptr) break;
      cache_.publish({0, expert});
      ++admitted;
    }
    return admitted;
  }

  admission admits_;
  std::byte nowhere_{};
  std::vector<const std::byte*> table_;
  detail::expert_cache cache_;
};

/// Belady's policy: an expert's score is 1 / (steps until its next use), or zero if it is never used again.
class furthest_next_use {
 public:
  explicit furthest_next_use(const routing_trace& trace) : trace_(&trace) {}

  void operator()(const routed_tokens& tokens, std::span<float> scores) {
    if (tokens.experts.empty()) return list_uses(trace_->layers.at(tokens.layer));
    for (const int expert : wants_of(tokens.experts)) uses_[expert].pop_back();
    for (std::size_t expert = 0; expert < scores.size(); ++expert)
      scores[expert] = uses_[expert].empty() ? 0 : 1 / static_cast<float>(uses_[expert].back() - now_);
    ++now_;
  }

 private:
  void list_uses(const layer_trace& layer) {
    uses_.resize(trace_->experts);
    for (auto step = static_cast<int>(layer.steps.size()); step-- > 0;)
      for (const int expert : wants_of(layer.experts_of(layer.steps[step]))) uses_[expert].push_back(step);
  }

  const routing_trace* trace_;
  std::vector<std::vector<int>> uses_;  ///< For each expert, the steps that will want it, soonest last.
  int now_ = 0;
};

}  // namespace

replay_result replay(const routing_trace& trace, const replay_options& options) {
  if (options.slots < 0)
    detail::fail<usage_error>("a cache cannot have {} slots; give 0 or more", options.slots);
  const auto layers = static_cast<int>(trace.layers.size());
  replay_result result;
  for (int dealt = 0; const auto& [number, layer] : trace.layers) {
    const int slots = options.slots / layers + (dealt++ < options.slots % layers ? 1 : 0);
    simulated_layer cache(number, trace.experts, std::min(slots, trace.experts), options);
    for (const layer_trace::step& step : layer.steps)
      cache.run({.experts = layer.experts_of(step), .top_k = step.top_k}, result);
  }
  return result;
}

any_eviction_policy eviction::belady(const routing_trace& trace) { return furthest_next_use(trace); }

any_eviction_policy eviction::most_wanted(const routing_trace& trace) {
  return [&trace](const routed_tokens& tokens, std::span<float> scores) {
    if (!tokens.experts.empty()) return;
    const layer_trace& layer = trace.layers.at(tokens.layer);
    for (const layer_trace::step& step : layer.steps)
      for (const int expert : wants_of(layer.experts_of(step))) ++scores[expert];
  };
}

}  // namespace strata
