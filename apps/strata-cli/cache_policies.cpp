#include "cache_policies.hpp"

#include <algorithm>
#include <climits>
#include <numeric>

#include "strata/experts/cache.hpp"

namespace strata::app {
namespace {

using window = layer_trace::window;
using expert_list = std::vector<int>;

/// The experts that a window runs, once each, ascending.
expert_list wants_of(std::span<const std::int32_t> picks) {
  expert_list wants(picks.begin(), picks.end());
  std::erase_if(wants, [](int pick) { return pick < 0; });
  std::ranges::sort(wants);
  wants.erase(std::unique(wants.begin(), wants.end()), wants.end());
  return wants;
}

/// A policy says what it `holds`, and after each window may `admit` some of its misses.
template <class Policy>
void replay(const layer_trace& layer, int experts, int slots, cache_tally& tally) {
  Policy policy(layer, experts, slots);
  for (const window& rows : layer.windows) {
    const expert_list wants = wants_of(layer.picks_of(rows));
    expert_list misses = wants;
    std::erase_if(misses, [&](int expert) { return policy.holds(expert); });
    policy.admit(rows, misses);
    tally.wants += wants.size();
    tally.hits += wants.size() - misses.size();
    tally.copies += std::ranges::count_if(misses, [&](int expert) { return policy.holds(expert); });
  }
}

/// Keeps the worthiest of the experts that it holds and those just missed. A tie changes nothing.
class ranked_cache {
 public:
  bool holds(int expert) const { return is_held_[expert] != 0; }

 protected:
  ranked_cache(int experts, int slots) : worth_(experts), is_held_(experts), slots_(slots) {}

  void keep_worthiest(const expert_list& newcomers) {
    held_.insert(held_.end(), newcomers.begin(), newcomers.end());
    const auto kept = std::min<std::ptrdiff_t>(std::ssize(held_), slots_);
    std::ranges::nth_element(held_, held_.begin() + kept, std::greater{},
                             [&](int expert) { return std::tuple(worth_[expert], holds(expert), -expert); });
    for (std::ptrdiff_t i = 0; i < std::ssize(held_); ++i) is_held_[held_[i]] = i < kept ? 1 : 0;
    held_.resize(kept);
  }

  int& worth(int expert) { return worth_[expert]; }

 private:
  std::vector<int> worth_;
  std::vector<std::uint8_t> is_held_;
  expert_list held_;
  int slots_;
};

class least_recently_used : public ranked_cache {
 public:
  least_recently_used(const layer_trace& layer, int experts, int slots)
      : ranked_cache(experts, slots), layer_(layer) {}

  /// Within a row, the better rank counts as the later use.
  void admit(const window& rows, const expert_list& misses) {
    for (int i = 0; i < rows.size; ++i)
      if (const int pick = layer_.picks[rows.first + i]; pick >= 0)
        worth(pick) = rows.first + i - 2 * (i % rows.per_row) + rows.per_row;
    keep_worthiest(misses);
  }

 private:
  const layer_trace& layer_;
};

class static_set : public ranked_cache {
 public:
  static_set(const layer_trace& layer, int experts, int slots) : ranked_cache(experts, slots) {
    for (const window& rows : layer.windows)
      for (const int expert : wants_of(layer.picks_of(rows))) ++worth(expert);
    expert_list all(experts);
    std::iota(all.begin(), all.end(), 0);
    keep_worthiest(all);
  }

  static void admit(const window& /*rows*/, const expert_list& /*misses*/) {}
};

class belady : public ranked_cache {
 public:
  belady(const layer_trace& layer, int experts, int slots) : ranked_cache(experts, slots), layer_(layer) {
    next_use_.resize(layer.picks.size());
    std::vector<int> upcoming(experts, INT_MAX);
    for (auto rows = layer.windows.rbegin(); rows != layer.windows.rend(); ++rows) {
      for (int i = rows->first; i < rows->first + rows->size; ++i)
        next_use_[i] = upcoming[detail::expert_of(layer.picks[i])];
      for (const int expert : wants_of(layer.picks_of(*rows))) upcoming[expert] = rows->first;
    }
  }

  void admit(const window& rows, const expert_list& misses) {
    for (int i = rows.first; i < rows.first + rows.size; ++i)
      if (layer_.picks[i] >= 0) worth(layer_.picks[i]) = -next_use_[i];
    keep_worthiest(misses);
  }

 private:
  const layer_trace& layer_;
  std::vector<int> next_use_;  ///< For each pick, where the next window that wants its expert begins.
};

/// The engine's own cache, over experts of no bytes. If misses `Cross` PCIe, each takes a slot as it does in
/// a decode step. If the CPU runs them, only those that are hot enough are uploaded afterwards.
template <bool Cross>
class engine_cache {
 public:
  engine_cache(const layer_trace& layer, int experts, int slots)
      : layer_(layer),
        table_(experts),
        cache_({{.shape = {.count = experts}}}, slots, &nowhere_, table_.data()) {}

  bool holds(int expert) const { return cache_.holds({0, expert}); }

  void admit(const window& rows, expert_list misses) {
    const std::span<const std::int32_t> picks = layer_.picks_of(rows);
    detail::expert_heat& heat = cache_.heat(0);
    if (!Cross) heat.observe(picks, rows.per_row);
    std::ranges::sort(misses, std::greater{}, [&](int expert) { return std::pair(heat[expert], -expert); });
    for (const int expert : misses) {
      if (!Cross && cache_.empty_slots(0) == 0 && heat[expert] <= cache_.admission_heat(0)) break;
      if (cache_.claim({0, expert}, picks.first(Cross ? picks.size() : 0)) == nullptr) break;
      cache_.publish({0, expert});
    }
    if (Cross) heat.observe(picks, rows.per_row);
  }

 private:
  const layer_trace& layer_;
  std::byte nowhere_{};
  std::vector<const std::byte*> table_;
  detail::expert_cache cache_;
};

constexpr cache_policy policies[] = {
    {"ours-pcie", "Every miss crosses PCIe, and puts out the coldest expert", replay<engine_cache<true>>},
    {"ours-cpu", "The CPU runs every miss, and hot ones are uploaded later", replay<engine_cache<false>>},
    {"lru", "The most recently used stay", replay<least_recently_used>},
    {"static", "The trace's commonest, loaded beforehand", replay<static_set>},
    {"belady", "Those that will be wanted soonest stay", replay<belady>},
};

}  // namespace

std::span<const cache_policy> cache_policies() { return policies; }

}  // namespace strata::app
