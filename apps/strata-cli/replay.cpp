// replay: compares eviction policies on a routing trace.

#include "strata/moe/replay.hpp"

#include <fmt/core.h>

#include "commands.hpp"
#include "output.hpp"

namespace strata::app {

void run_replay(const arguments& args) {
  const routing_trace trace = read_trace(args.model);
  const int experts = static_cast<int>(trace.layers.size()) * trace.experts;
  const int slots = std::min(args.engine.expert_cache.value_or(experts / 6), experts);
  const struct {
    std::string name, rule;
    replay_options options;
  } policies[] = {
      {"ours-pcie",
       "The built-in policy; every miss is fetched over PCIe",
       {slots, {}, admission::every_miss}},
      {"ours-cpu", "The built-in policy; the CPU runs every miss", {slots, {}, admission::clearly_better}},
      {"lru", "Evicts the least recently used expert", {slots, eviction::lru{}, admission::better}},
      {"static",
       "Preloads the trace's most used experts, and never evicts",
       {slots, eviction::most_wanted(trace), admission::better, true}},
      {"belady",
       "Evicts the expert whose next use is furthest away",
       {slots, eviction::belady(trace), admission::better}}};
  json result{{"layers", trace.layers.size()}, {"experts", experts}, {"cache_slots", slots}};
  std::string table = fmt::format("{} of {} experts cached, in {} layers\n{:10} {:>8} {:>9}\n", slots,
                                  experts, trace.layers.size(), "policy", "hit rate", "copies");
  for (const auto& [name, rule, options] : policies) {
    const replay_result found = replay(trace, options);
    result["wants"] = found.wants;
    result["policies"][name] = {
        {"hits", found.hits}, {"hit_rate", found.hit_rate()}, {"copies", found.copies}};
    table += fmt::format("{:10} {:7.1f}% {:9}  {}\n", name, 100 * found.hit_rate(), found.copies, rule);
  }
  args.json ? print_json(result) : print(table);
}

}  // namespace strata::app
