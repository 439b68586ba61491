#pragma once

#include <algorithm>
#include <cmath>

#include "strata/moe/offload/tiers.hpp"
#include "strata/moe/prefetch/layer_clock.hpp"
#include "strata/moe/prefetch/predictor.hpp"

namespace strata::detail {

/// Prefetches experts from RAM to VRAM during decode. While the GPU does a layer's dense work, it copies the
/// experts that the layer will probably miss. It times its copies to follow the GPU's own fetches (a kernel's
/// copies of the misses that the current layer needs), and stops when a wrong prediction would delay the next
/// fetch by more than a right one gains.
///
/// The GPU may use any expert that was cached when the step began. So only empty slots are filled, and each
/// layer leaves a few slots empty for the next step.
///
/// Queued copies can stall, since the driver batches them and shares the copy engine with other programs.
/// During a stall, and while stalls are common, no layer waits for a queued copy, and the GPU fetches its
/// share of the misses itself. A late prefetch still serves later steps. With a fixed PCIe share, the split
/// ignores stalls, as it does all other timings.
template <backend Backend>
class expert_prefetcher {
 public:
  expert_prefetcher(expert_tiers<Backend>& tiers, miss_planner& planner, pick_counts& counts)
      : tiers_(tiers), planner_(planner), counts_(counts), dense_clock_(tiers.catalogue.size()) {}

  /// Call when the GPU has sent the host a layer's selected experts, just after `expert_uploader::poll`.
  /// Updates the estimates of the dense work's duration and of the PCIe rate.
  void on_layer_posted(int moe_layer, int rows) {
    if (dense_begins_ > 0) dense_clock_.observe(moe_layer, rows, now() - std::exchange(dense_begins_, 0));
    longest_wait_ = std::max(least_patience_seconds, transfer_seconds(moe_layer));
    is_stalled_ = !planner_.is_fixed() && tiers_.uploader.seconds_without_progress() > 3 * longest_wait_;
    stalled_share_ += 0.02 * ((is_stalled_ ? 1 : 0) - stalled_share_);
    const double expected = std::ceil(std::max(0.0, pcie_free_at_ - now()) / transfer_seconds(moe_layer));
    const int found = tiers_.uploader.batches_in_flight();
    if (is_queue_punctual() && found != expected) planner_.observe_pcie(found > expected);
    cached_ends_ = now() + cached_seconds(rows);
    fetch_ends_ = std::max(now(), pcie_free_at_);
  }

  gpu_schedule schedule(int rows) const {
    return {.pcie_backlog = (is_queue_punctual() ? pcie_start() : cached_ends_) - now(),
            .cached_experts = cached_ends_ - now(),
            .after_copies = plan_latency_seconds + fetched_seconds(rows)};
  }

  /// Whether a copy that is queued now would start before the GPU has run the cached experts, and so can
  /// fetch.
  bool is_pcie_free_before_fetch() const { return is_queue_punctual() && pcie_start() < cached_ends_; }
  bool is_queue_punctual() const { return !is_stalled_ && stalled_share_ < most_stalled_share; }
  /// Call when the host has queued a copy of `share` of a miss.
  void on_miss_uploaded(int moe_layer, double share = 1) { fetch_ends_ = occupy_pcie(moe_layer, share); }

  /// Call when the GPU has been told which of the layer's misses to copy over PCIe itself. `count` is their
  /// number.
  void on_plan_sent(int moe_layer, int count) {
    if (!is_queue_punctual()) pcie_free_at_ = now();
    if (count > 0) pcie_free_at_ = std::max(pcie_free_at_, cached_ends_);
    fetch_ends_ = count > 0 ? occupy_pcie(moe_layer, count) : now();
  }

  /// Chooses the layer to prefetch for. If `predicted_logits` is empty, the eviction scores are used instead.
  void set_target(int moe_layer, int rows, std::span<const float> predicted_logits) {
    target_ = {moe_layer, rows, predicted_logits};
    has_predicted_ = has_packed_ = false;
  }

  /// If PCIe is about to fall idle, either predicts the target layer's misses or, once that is done, sends
  /// one of them that is in pinned RAM. It takes a few microseconds at most, so it can be polled while the
  /// CPU runs experts.
  void advance() {
    if (!is_due(has_predicted_ ? 0 : predicting_seconds)) return;
    if (has_predicted_) {
      send_next(true);
    } else {
      predict();
    }
  }

  /// Call when the CPU has run its misses. Waits until the GPU has nearly finished copying the current
  /// layer's misses, and then sends those of the target layer's predicted experts that are still worth
  /// sending.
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

  /// If PCIe is idle, replaces one layer's lowest-scoring expert by an uncached one in RAM that scores over
  /// 20% more. Successive calls cycle through the first `moe_layers` layers, which the GPU must be done with.
  /// Do not call it between `set_target` and `finish_target`: it would overwrite the predictor's
  /// probabilities.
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

  /// Lets a more frequent expert into the layer's core, the cache slots whose experts have no copy in RAM
  /// (`expert_tiers::renew_core`), and accounts for the PCIe time and bytes of its copy.
  void renew_core(int moe_layer) {
    if (tiers_.cache.core_slots(moe_layer) == 0 || !tiers_.renew_core(moe_layer)) return;
    occupy_pcie(moe_layer, 1);
    counts_.fill_bytes += tiers_.catalogue[moe_layer].shape.packed_bytes();
  }

  /// Whether the queued prefetches should arrive soon enough for the current layer to wait for them.
  bool lands_soon() const {
    return is_queue_punctual() && pcie_free_at_ < std::max(now(), cached_ends_) + longest_wait_;
  }
  /// Whether the queued prefetches are so late that the GPU should copy those experts itself (see
  /// `fetch_list::send`).
  bool is_overdue() const { return now() > std::max(pcie_free_at_, cached_ends_) + longest_wait_; }

  /// How many of a layer's slots to leave empty for the next step's prefetches: about as many as PCIe can
  /// fill in the time, but at most a third of the layer's slots.
  int spare_slots(int moe_layer, int rows) const {
    const double seconds = fetched_seconds(rows) + dense_clock_.seconds_before(moe_layer, rows);
    const double transfers = std::min(seconds / transfer_seconds(moe_layer), most_spare_slots - 1.0);
    return std::min(1 + static_cast<int>(transfers), tiers_.cache.usable_slots(moe_layer) / 3);
  }

 private:
  static constexpr double copy_latency_seconds = 6e-6;   // From queuing a copy to its first byte.
  static constexpr double plan_latency_seconds = 10e-6;  // The PCIe round trips that deliver a plan.
  static constexpr double predicting_seconds = 6e-6;
  static constexpr double poll_interval_seconds = 2e-6;  // From one call of `advance` to the next.
  static constexpr double least_patience_seconds = 50e-6;
  static constexpr int most_spare_slots = 8;
  /// From this share of layers with a stall, waiting for queued copies loses more than it gains.
  static constexpr double most_stalled_share = 0.15;

  struct target {
    int moe_layer = 0, rows = 1;
    std::span<const float> predicted_logits;
  };

  double now() const { return clock_.seconds(); }
  double transfer_seconds(int moe_layer) const { return planner_.transfer_seconds(moe_layer); }
  /// Rough estimates of the GPU's time for a layer's cached experts, and then for the few fetched ones.
  double cached_seconds(int rows) const { return 0.45 * dense_clock_.mean_seconds(rows); }
  double fetched_seconds(int rows) const { return 0.15 * dense_clock_.mean_seconds(rows); }
  double pcie_start() const { return std::max(pcie_free_at_, now() + copy_latency_seconds); }
  /// Whether PCIe would fall idle unless work that takes `ahead` seconds, followed by a copy, starts now.
  bool is_due(double ahead) const {
    return now() + copy_latency_seconds + poll_interval_seconds + ahead > pcie_free_at_;
  }

  /// Adds the copies of `experts` experts to the estimated PCIe timeline, and returns when they will end.
  double occupy_pcie(int moe_layer, double experts) {
    return pcie_free_at_ = pcie_start() + experts * transfer_seconds(moe_layer);
  }

  /// When the GPU is expected to start the dense work that precedes the target layer's router.
  double dense_start() const {
    if (dense_begins_ > 0) return dense_begins_;
    return std::max(now(), std::max(fetch_ends_, cached_ends_) + fetched_seconds(target_.rows));
  }

  /// The latest time at which an expert's prefetch may end: when the GPU would start to copy the target
  /// layer's misses itself, plus half the copy time that the prefetch is expected to save.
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

  /// Sends the next predicted expert to the GPU or drops it, and returns whether to try another. Only as many
  /// predictions as there are empty slots are candidates. While the CPU's threads are `busy` with experts
  /// they cannot copy an unpinned one into pinned memory, so only a pinned expert is sent.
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
    // If PCIe would otherwise be idle, even a late expert is sent, since it stays cached for later steps.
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
    // Another engine that shares the storage may have moved the expert out of pinned RAM since it was
    // checked.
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
  /// The predicted experts that are in RAM and not yet sent, likeliest first.
  std::vector<int> predictions_;
  int last_upgraded_ = 0;
  /// Whether the queued copies were stalled when the current layer was posted, and a moving average of that.
  bool is_stalled_ = false;
  double stalled_share_ = 0;
  /// How long the current layer waits for a queued copy: as long as it would take to copy the expert again.
  double longest_wait_ = least_patience_seconds;

  stopwatch clock_;
  /// Estimated times on `clock_`, in seconds: when the GPU will have run the current layer's cached experts,
  /// when it will have copied the misses, when PCIe falls idle, and when the GPU starts its dense work.
  /// `dense_begins_` is zero while no dense work is being timed.
  double cached_ends_ = 0, fetch_ends_ = 0, pcie_free_at_ = 0, dense_begins_ = 0;
};

}  // namespace strata::detail
