#pragma once

#include <algorithm>
#include <cmath>

#include "strata/moe/offload/tiers.hpp"
#include "strata/moe/prefetch/layer_clock.hpp"
#include "strata/moe/prefetch/predictor.hpp"

namespace strata::detail {

/// Keeps the link busy while the device does a layer's dense work, with the experts that the layer is likely
/// to miss. It never sends while the device is fetching, and stops when a wrong guess would delay the next
/// fetch by more than a right one gains.
///
/// The device may pick any expert that was cached when the step began. So only slots that were empty then are
/// filled, and each layer leaves a few empty for the next step.
template <backend Backend>
class expert_prefetcher {
 public:
  expert_prefetcher(expert_tiers<Backend>& tiers, miss_planner& planner, pick_counts& counts)
      : tiers_(tiers), planner_(planner), counts_(counts), dense_clock_(tiers.catalogue.size()) {}

  /// The device has posted a layer, and the uploader has just been polled.
  void on_layer_posted(int moe_layer, int rows) {
    if (dense_begins_ > 0) dense_clock_.observe(moe_layer, rows, now() - std::exchange(dense_begins_, 0));
    const double expected = std::ceil(std::max(0.0, pcie_free_at_ - now()) / transfer_seconds(moe_layer));
    const int found = tiers_.uploader.batches_in_flight();
    if (found != expected) planner_.observe_pcie(found > expected);
  }

  /// The device has its plan, and will fetch so many of the layer's experts.
  void on_plan_sent(int moe_layer, int count) {
    fetch_ends_ = count > 0 ? occupy_pcie(moe_layer, count) : now();
  }

  /// How long the copies that have been asked for will keep a fetch waiting.
  double pcie_backlog_seconds() const { return std::max(0.0, pcie_free_at_ - now() - copy_latency_seconds); }
  /// About how long the device takes over a layer's experts, once it has them.
  double experts_seconds(int rows) const { return 0.4 * dense_clock_.mean_seconds(rows); }

  /// Makes `moe_layer` the layer to send for. `predicted_logits` may be empty.
  void set_target(int moe_layer, int rows, std::span<const float> predicted_logits) {
    target_ = {moe_layer, rows, predicted_logits};
    has_predicted_ = has_packed_ = false;
  }

  /// For while the host's threads run experts: takes a few microseconds at most.
  void advance() {
    if (!is_due(has_predicted_ ? 0 : predicting_seconds)) return;
    if (has_predicted_) {
      send_next(true);
    } else {
      predict();
    }
  }

  /// The host has served its layer, and sends the rest.
  void finish_target() {
    if (!has_predicted_) predict();
    if (!target_.predicted_logits.empty()) dense_begins_ = dense_start();
    const bool packs_first =
        !predictions_.empty() && !tiers_.storage.is_pinned({target_.moe_layer, predictions_.front()});
    const double lead =
        packs_first ? tiers_.uploader.packing_seconds(target_.moe_layer) : copy_latency_seconds;
    while (!predictions_.empty() && now() < fetch_ends_ - lead) {
    }
    while (send_next(false)) {
    }
  }

  /// Trades the coldest expert of one of the first `moe_layers` for a hotter one, if the link is free. The
  /// device must be done with them. Not for between `set_target` and `finish_target`, whose guesses it would
  /// overwrite.
  void upgrade_one_slot(int moe_layers) {
    if (moe_layers <= 0 || !is_due(0)) return;
    const int moe_layer = last_upgraded_ = (last_upgraded_ + 1) % moe_layers;
    expert_cache& cache = tiers_.cache;
    const std::span<const int> best =
        predictor_.from_scores(cache, moe_layer, tiers_.catalogue[moe_layer].shape, 1);
    if (best.empty()) return;
    const expert_id id{moe_layer, best.front()};
    if (!tiers_.storage.ready(id) || !tiers_.can_send(id)) return;
    cache.keep_empty(moe_layer, cache.empty_slots(moe_layer) + 1, {});
    if (cache.empty_slots(moe_layer) > 0) send(id, false);
  }

  /// Lets a layer's core follow the work, when the link has time.
  void renew_core(int moe_layer) {
    if (tiers_.cache.core_slots(moe_layer) == 0 || !tiers_.renew_core(moe_layer)) return;
    occupy_pcie(moe_layer, 1);
    counts_.fill_bytes += tiers_.catalogue[moe_layer].shape.packed_bytes();
  }

  /// Whether what is on its way is worth waiting for.
  bool lands_soon() const { return pcie_free_at_ < now() + longest_wait_seconds; }
  bool is_overdue() const { return now() > pcie_free_at_ + longest_wait_seconds; }

  /// How many slots of a layer should stand empty for the next step.
  int spare_slots(int moe_layer, int rows) const {
    const double seconds = experts_seconds(rows) + dense_clock_.seconds_before(moe_layer, rows);
    const double transfers = std::min(seconds / transfer_seconds(moe_layer), most_spare_slots - 1.0);
    return std::min(1 + static_cast<int>(transfers), tiers_.cache.usable_slots(moe_layer) / 3);
  }

 private:
  static constexpr double copy_latency_seconds = 6e-6;  // From asking for a copy to its first byte.
  static constexpr double predicting_seconds = 6e-6;
  static constexpr double poll_interval_seconds = 2e-6;  // From one call of `advance` to the next.
  static constexpr double longest_wait_seconds = 50e-6;
  static constexpr int most_spare_slots = 8;

  struct target {
    int moe_layer = 0, rows = 1;
    std::span<const float> predicted_logits;
  };

  double now() const { return clock_.seconds(); }
  double transfer_seconds(int moe_layer) const { return planner_.transfer_seconds(moe_layer); }
  double pcie_start() const { return std::max(pcie_free_at_, now() + copy_latency_seconds); }
  bool is_due(double ahead) const {
    return now() + copy_latency_seconds + poll_interval_seconds + ahead > pcie_free_at_;
  }

  /// Says when the last will have landed.
  double occupy_pcie(int moe_layer, int experts) {
    return pcie_free_at_ = pcie_start() + experts * transfer_seconds(moe_layer);
  }

  double dense_start() const {
    return dense_begins_ > 0 ? dense_begins_ : std::max(now(), fetch_ends_ + experts_seconds(target_.rows));
  }

  /// A guess may run into the next fetch by part of what it is likely to save.
  double deadline(int expert) const {
    const double probability = target_.predicted_logits.empty() ? 0 : predictor_.probability(expert);
    return dense_start() + dense_clock_.seconds_before(target_.moe_layer, target_.rows) +
           probability / 2 * transfer_seconds(target_.moe_layer);
  }

  void predict() {
    const auto& [moe_layer, rows, predicted_logits] = target_;
    const expert_shape& shape = tiers_.catalogue[moe_layer].shape;
    const std::span<const int> likeliest =
        predicted_logits.empty()
            ? predictor_.from_scores(tiers_.cache, moe_layer, shape, spare_slots(moe_layer, rows))
            : predictor_.from_logits(tiers_.cache, moe_layer, shape, predicted_logits);
    predictions_.clear();
    std::ranges::copy_if(likeliest, std::back_inserter(predictions_),
                         [&](int expert) { return tiers_.in_ram(moe_layer, expert); });
    has_predicted_ = true;
  }

  /// Says whether another may follow. While the host's threads are `busy` they cannot pack an expert, so it
  /// takes the first pinned one of those for which there are slots.
  bool send_next(bool busy) {
    const int moe_layer = target_.moe_layer;
    const auto last =
        predictions_.begin() + std::min<int>(std::ssize(predictions_), tiers_.cache.empty_slots(moe_layer));
    const auto next = std::find_if(predictions_.begin(), last, [&](int expert) {
      return busy ? tiers_.storage.is_pinned({moe_layer, expert}) : tiers_.can_send({moe_layer, expert});
    });
    if (next == last) return false;
    const expert_id id{moe_layer, *next};
    const bool is_pinned = tiers_.storage.is_pinned(id);
    const double start =
        std::max(pcie_start(), is_pinned ? 0 : now() + tiers_.uploader.packing_seconds(moe_layer));
    // A link too slow to land one in time still teaches the cache.
    const bool pcie_is_idle = pcie_free_at_ <= std::max(now(), fetch_ends_) && (is_pinned || !has_packed_);
    const bool is_late = start + transfer_seconds(moe_layer) > deadline(id.index);
    if (!pcie_is_idle && is_late && is_pinned) return false;
    predictions_.erase(next);
    if ((pcie_is_idle || !is_late) && tiers_.storage.ready(id)) {
      has_packed_ = has_packed_ || !is_pinned;
      send(id, busy);
    }
    return true;
  }

  void send(expert_id id, bool busy) {
    expert_lease lease = tiers_.storage.take(id, read_purpose::decode);
    const bool is_pinned = lease.packed != nullptr;
    // A replica may have moved it out of pinned RAM since we asked.
    if (!is_pinned && (busy || !tiers_.uploader.can_pack())) return;
    if (is_pinned) occupy_pcie(id.layer, 1);
    tiers_.uploader.fill(id, std::move(lease), tiers_.cache.claim(id));
    tiers_.uploader.flush();
    if (!is_pinned) occupy_pcie(id.layer, 1);
    counts_.fill_bytes += tiers_.catalogue[id.layer].shape.packed_bytes();
  }

  expert_tiers<Backend>& tiers_;
  miss_planner& planner_;
  pick_counts& counts_;
  layer_clock dense_clock_;
  expert_predictor predictor_;

  target target_;
  bool has_predicted_ = false;
  bool has_packed_ = false;
  std::vector<int> predictions_;  ///< Those in RAM and not yet sent.
  int last_upgraded_ = 0;

  stopwatch clock_;
  double fetch_ends_ = 0, pcie_free_at_ = 0, dense_begins_ = 0;
};

}  // namespace strata::detail
