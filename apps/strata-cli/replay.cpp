// Cache policies compared on a trace.

#include <fmt/core.h>

#include "cache_policies.hpp"
#include "commands.hpp"
#include "output.hpp"

namespace strata::app {
namespace {

/// The slots are dealt to the layers in turn, as the engine deals them.
cache_tally replay_layers(const routing_trace& trace, const cache_policy& policy, int slots) {
  const int layers = static_cast<int>(trace.layers.size());
  cache_tally tally;
  int dealt = 0;
  for (const auto& [index, layer] : trace.layers)
    policy.replay(layer, trace.experts, slots / layers + (dealt++ < slots % layers ? 1 : 0), tally);
  return tally;
}

}  // namespace

void run_replay(const arguments& args) {
  const routing_trace trace = read_trace(args.model);
  const int experts = static_cast<int>(trace.layers.size()) * trace.experts;
  const int slots = std::min(args.engine.expert_cache.value_or(experts / 6), experts);
  json result{{"layers", trace.layers.size()}, {"experts", experts}, {"cache_slots", slots}};
  std::string table = fmt::format("{} of {} experts cached, in {} layers\n{:10} {:>8} {:>9}\n", slots,
                                  experts, trace.layers.size(), "policy", "hit rate", "copies");
  for (const cache_policy& policy : cache_policies()) {
    const cache_tally tally = replay_layers(trace, policy, slots);
    const double rate =
        tally.wants > 0 ? static_cast<double>(tally.hits) / static_cast<double>(tally.wants) : 0;
    result["wants"] = tally.wants;
    result["policies"][std::string(policy.name)] = {
        {"hits", tally.hits}, {"hit_rate", rate}, {"copies", tally.copies}};
    table += fmt::format("{:10} {:7.1f}% {:9}  {}\n", policy.name, 100 * rate, tally.copies, policy.rule);
  }
  args.json ? print_json(result) : print(table);
}

}  // namespace strata::app
