#pragma once

#include <algorithm>

#include "strata/experts/ladder.hpp"
#include "strata/experts/staging.hpp"

namespace strata::detail {

/// How one pass of a prompt through the layers is laid out.
struct prompt_pass {
  int chunks = 1;         ///< That each layer takes in turn.
  int banks = 0;          ///< That it visits, from the first.
  int host_picks = 0;     ///< The most that the CPU may serve in one chunk.
  bool in_place = false;  ///< There is no fast tier: the CPU serves every pick where it lies.
  std::span<std::byte> staging;
  group_lists lists;  ///< The device's copy, shaped like `pinned_lists`.
  group_lists pinned_lists;
};

/// Serves the experts of one pass of a prompt, in which an expert crosses the link at most once.
///
/// The link is what a prompt waits for, so it never rests: while the device computes, the next layer's
/// likeliest experts cross, and once that layer's picks are known the rest follow, less those with so few
/// rows that the CPU is quicker. The cache keeps those that the last rows used.
template <backend Backend>
class prompt_experts {
 public:
  prompt_experts(expert_ladder<Backend>& ladder, miss_planner& planner, const prompt_pass& layout,
                 pick_counts& counts)
      : ladder_(ladder),
        device_(ladder.device),
        planner_(planner),
        pass_(layout),
        counts_(counts),
        staging_(ladder.catalogue, layout.staging),
        sweeps_(layout.chunks > 1 && layout.staging.size() >= largest_bank(ladder.catalogue) &&
                !planner.is_fixed()) {}

  static bool looks_ahead() { return false; }

  void route(int /*bank*/, const window& rows, routed_layer& layer) {
    ladder_.route(device_, rows, layer);
    const std::size_t count = rows.rows;
    device_.copy(queue::compute, ladder_.exchange.prompt_picks, layer.picks,
                 count * layer.shape.picks * sizeof(std::int32_t));
    picked_ = device_.mark(queue::compute);
    if (pass_.in_place || sweeps_ || pass_.host_picks == 0) return;
    device_.copy(queue::compute, ladder_.exchange.inputs, layer.input,
                 count * layer.shape.width * sizeof(float));
    inputs_copied_ = device_.mark(queue::compute);
  }

  void serve(int bank, const window& rows, routed_layer& layer) {
    device_.wait(demanded_);
    const stopwatch link_idle;
    device_.wait(picked_);
    const double idle_seconds = link_idle.seconds();

    const int chunk = served_++ % pass_.chunks;
    if (chunk == 0) staging_.turn_to(bank);
    const std::span picks(ladder_.exchange.prompt_picks,
                          static_cast<std::size_t>(rows.rows) * layer.shape.picks);
    groups_.assign(picks, layer.shape.count);
    share_misses(bank);
    if (!pass_.in_place) run_on_device(bank, rows, layer, chunk);
    if (chunk == 0 && bank + 1 < pass_.banks) prefetch(bank + 1, idle_seconds);
    if (!staying_.empty()) run_on_host(bank, rows, layer);
    if (!ladder_.cache.has_slots()) return;
    ladder_.cache.heat(bank).observe(picks, layer.shape.picks);
    if (chunk == pass_.chunks - 1) seed_cache(bank);
  }

 private:
  const std::byte* address_of(int bank, int expert) const {
    const std::byte* cached = ladder_.cache.find({bank, expert});
    return cached ? cached : staging_.find(bank, expert);
  }

  /// All of a layer's experts for which `wanted` holds.
  std::vector<miss> select(int bank, auto wanted) const {
    std::vector<miss> chosen;
    for (int expert = 0; expert < ladder_.catalogue[bank].shape.count; ++expert)
      if (wanted(expert)) chosen.push_back({expert, groups_.rows_of(expert)});
    return chosen;
  }

  void sort_by_heat(int bank, std::vector<miss>& experts) {
    const expert_heat& heat = ladder_.cache.heat(bank);
    std::ranges::stable_sort(experts, std::greater{}, [&](const miss& one) { return heat[one.expert]; });
  }

  /// Decides which misses cross and which stay.
  void share_misses(int bank) {
    crossing_ =
        select(bank, [&](int e) { return (sweeps_ || groups_.rows_of(e) > 0) && !address_of(bank, e); });
    ladder_.submit(bank, crossing_, read_purpose::prompt);
    std::ranges::stable_sort(crossing_, std::greater{}, &miss::rows);
    auto count = static_cast<int>(crossing_.size());
    if (!sweeps_) {
      const int least = planner_.crossing(bank, crossing_);
      for (int host_picks = 0; count > least; --count) {
        host_picks += crossing_[count - 1].rows;
        if (host_picks > pass_.host_picks) break;
      }
    }
    count = std::min(count, staging_.room_for(bank));
    staying_.assign(crossing_.begin() + count, crossing_.end());
    crossing_.resize(count);
  }

  /// Lists `experts` after those already listed, and gives the operation that runs them.
  grouped_experts_op list(int bank, std::vector<miss> experts, const routed_layer& layer,
                          const grouped_experts_op& before) {
    std::erase_if(experts, [](const miss& one) { return one.rows == 0; });
    std::ranges::stable_sort(experts, std::greater{}, &miss::rows);
    grouped_experts_op op{layer, pass_.lists.groups + before.group_count, pass_.lists.order, 0, 0, 0};
    for (const miss& one : experts) {
      const int first = before.pick_count + op.pick_count;
      pass_.pinned_lists.groups[before.group_count + op.group_count++] = {address_of(bank, one.expert), first,
                                                                          one.rows};
      std::ranges::copy(groups_.picks_of(one.expert), pass_.pinned_lists.order + first);
      op.pick_count += one.rows;
      op.largest = std::max(op.largest, one.rows);
      (ladder_.cache.find({bank, one.expert}) ? counts_.cache : counts_.pcie) += one.rows;
    }
    return op;
  }

  /// Gives each pick that stays the next row of the host's outputs.
  void list_host_rows(routed_layer& layer) {
    std::fill_n(pass_.pinned_lists.host_rows, groups_.size(), -1);
    int next = 0;
    for (const miss& one : staying_)
      for (const std::int32_t pick : groups_.picks_of(one.expert))
        pass_.pinned_lists.host_rows[pick] = next++;
    layer.host_rows = pass_.lists.host_rows;
    layer.host_outputs = ladder_.exchange.outputs;
  }

  fence send(int bank, std::span<const miss> experts) {
    for (const miss& one : experts) {
      const expert_id id{bank, one.expert};
      ladder_.uploader.send(id, ladder_.storage.take(id, read_purpose::prompt),
                            staging_.find(bank, one.expert));
    }
    return ladder_.uploader.flush();
  }

  /// Runs the experts that are there or on their way, then those that it sends for now.
  void run_on_device(int bank, const window& rows, routed_layer& layer, int chunk) {
    const grouped_experts_op early =
        list(bank, select(bank, [&](int e) { return address_of(bank, e); }), layer, {});
    std::ranges::sort(crossing_, {}, &miss::expert);
    staging_.place(bank, crossing_);
    const grouped_experts_op late = list(bank, crossing_, layer, early);
    if (!staying_.empty()) list_host_rows(layer);
    device_.copy(queue::compute, pass_.lists.groups, pass_.pinned_lists.groups, pass_.lists.bytes);

    if (chunk == 0) device_.hold(queue::compute, prefetched_);
    if (early.group_count > 0) device_.run(rows, early);
    demanded_ = {};
    if (crossing_.empty()) return;
    demanded_ = send(bank, crossing_);
    counts_.pcie_bytes += crossing_.size() * layer.shape.packed_bytes();
    device_.hold(queue::compute, demanded_);
    if (late.group_count > 0) device_.run(rows, late);
  }

  /// Sends as many of a layer's experts as would have kept the link busy while it last rested.
  void prefetch(int bank, double idle_seconds) {
    if (planner_.is_fixed()) return;
    std::vector<miss> experts = select(bank, [&](int e) { return !address_of(bank, e); });
    const std::size_t bytes = ladder_.catalogue[bank].shape.packed_bytes();
    std::size_t count = std::min<std::size_t>(experts.size(), staging_.room_for(bank));
    if (!sweeps_)
      count = std::min(count, static_cast<std::size_t>(idle_seconds * planner_.link_rate()) / bytes);
    sort_by_heat(bank, experts);
    experts.resize(count);
    std::ranges::sort(experts, {}, &miss::expert);
    ladder_.submit(bank, experts, read_purpose::prompt);
    staging_.place(bank, experts);
    prefetched_ = send(bank, experts);
    counts_.fill_bytes += count * bytes;
  }

  void run_on_host(int bank, const window& rows, const routed_layer& layer) {
    for (const miss& one : staying_)
      batch_.add(ladder_.storage.take({bank, one.expert}, read_purpose::prompt), groups_.picks_of(one.expert),
                 layer.shape.picks,
                 [&](int pick) { return pass_.in_place ? pick : pass_.pinned_lists.host_rows[pick]; });
    device_.wait(inputs_copied_);
    ladder_.run_on_host(bank, batch_, staying_, pass_.in_place ? layer.input : ladder_.exchange.inputs,
                        rows.rows, pass_.in_place ? layer.outputs : ladder_.exchange.outputs, planner_,
                        counts_);
  }

  /// What has crossed already costs next to nothing to keep.
  void seed_cache(int bank) {
    expert_cache& cache = ladder_.cache;
    std::vector<miss> staged = select(bank, [&](int e) { return staging_.find(bank, e); });
    sort_by_heat(bank, staged);
    for (const miss& one : staged) {
      const expert_id id{bank, one.expert};
      if (cache.usable_slots(bank) == 0) break;
      if (cache.empty_slots(bank) == 0 && cache.heat(bank)[one.expert] <= cache.admission_heat(bank)) break;
      device_.copy(queue::compute, cache.claim(id), staging_.find(bank, one.expert),
                   ladder_.catalogue[bank].shape.packed_bytes());
      cache.publish(id);
    }
  }

  expert_ladder<Backend>& ladder_;
  Backend& device_;
  miss_planner& planner_;
  prompt_pass pass_;
  pick_counts& counts_;
  expert_staging staging_;
  bool sweeps_;  ///< With several chunks, a layer's picks are never known in time: all its experts cross.
  int served_ = 0;
  fence picked_, inputs_copied_, prefetched_, demanded_;

  // The chunk being served.
  pick_groups groups_;
  std::vector<miss> crossing_, staying_;
  host_batch batch_;
};

}  // namespace strata::detail
