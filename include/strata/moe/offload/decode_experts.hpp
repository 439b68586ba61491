#pragma once

#include <algorithm>
#include <atomic>

#include "strata/core/error.hpp"
#include "strata/core/option_name.hpp"
#include "strata/moe/offload/divider.hpp"
#include "strata/moe/prefetch/drive_prefetcher.hpp"
#include "strata/moe/prefetch/prefetcher.hpp"

namespace strata::detail {

struct decode_setup {
  // These three point to device memory: the residency table (each expert's address in VRAM, or null), the
  // step's sequence number, and the back end's scratch.
  const std::byte* const* table;
  const std::uint32_t* ticket;
  std::byte* work_list;

  expert_shape shape;  ///< The weight formats may differ from layer to layer.
  int trunk_moe_layers;
  bool complete;  ///< All experts are cached, so the host takes no part in a step.
  /// How many later layers' experts each layer predicts for prefetch; see `prediction_distances`.
  int predictions;
  std::function<void(int moe_layer, std::span<const std::int32_t> selections, int top_k)> on_selections{};
  std::byte* divided_expert = nullptr;  ///< Device memory for `expert_divider`, if it is used.
};

/// Runs the routed experts of decode steps. The GPU runs the cached ones. The host splits each layer's
/// misses: some are copied over PCIe and run on the GPU, and the CPU runs the rest.
///
/// The two sides meet in the layer's `expert_mailbox`, in pinned memory. The GPU posts the selections, the
/// host replies with the plan (the list of experts that the GPU is to fetch), and later signals that the
/// CPU's outputs are ready.
template <backend Backend>
class decode_experts {
 public:
  decode_experts(expert_tiers<Backend>& tiers, miss_planner planner, const decode_setup& setup,
                 pick_counts& counts)
      : tiers_(tiers),
        planner_(std::move(planner)),
        prefetcher_(tiers, planner_, counts),
        setup_(setup),
        counts_(counts) {}

  /// During graph capture, `serve` only queues kernels. When the graph is replayed, the caller must call
  /// `serve_replayed_layer` for each layer.
  void set_capturing(bool capturing) { capturing_ = capturing; }

  /// Begins a step and returns its ticket: the sequence number that the GPU and the host write to the flags
  /// of an `expert_mailbox` to say that their data for this step is ready.
  std::uint32_t open_step() {
    tiers_.uploader.poll();
    tiers_.uploader.collect();
    tiers_.cache.begin_step();
    fetches_.begin_step();
    store_flag(tiers_.exchange.alarm->state, step_alarm::quiet);
    since_last_layer_.restart();
    return ++ticket_;
  }

  int predictions() const { return setup_.complete || !tiers_.cache.has_slots() ? 0 : setup_.predictions; }

  void route(int moe_layer, const window& rows, routed_layer& layer) {
    layer.residency = setup_.table + static_cast<std::size_t>(moe_layer) * layer.shape.count;
    layer.work_list = setup_.work_list;
    layer.mailbox = setup_.complete ? nullptr : tiers_.exchange.mailboxes + moe_layer;
    layer.ticket = setup_.ticket;
    layer.alarm = tiers_.exchange.alarm;
    layer.host_inputs = tiers_.exchange.inputs;
    layer.host_logits = setup_.complete ? nullptr : logits_.of(moe_layer);
    layer.host_outputs = tiers_.exchange.outputs;
    tiers_.route(tiers_.device, rows, layer);
  }

  void serve(int moe_layer, const window& rows, const routed_layer& layer) {
    Backend& device = tiers_.device;
    const bool is_segmented = !capturing_;
    const bool waits_for_router = is_segmented && layer.mailbox;
    const fence routed = waits_for_router ? device.mark(queue::compute) : fence{};
    // The cached experts run while the host plans, and while the first misses are copied.
    device.run(rows, experts_op{layer});
    if (waits_for_router) {
      device.wait(routed);
      tiers_.uploader.poll();
      plan(moe_layer, rows.rows);
      send_plan_blocking(moe_layer);
    }
    if (layer.mailbox) {
      device.run(rows, fetch_op{layer});
      device.run(rows, experts_op{layer, setup_.divided_expert ? tiers_.exchange.sums : nullptr});
    }
    if (is_segmented) finish(moe_layer, rows.rows);
  }

  /// Whether the GPU has written this layer's selected experts to its mailbox in pinned memory, so that
  /// `serve_replayed_layer` would not block. It reads the mailbox and does not query the compute queue, so
  /// the step must already have been flushed to the GPU.
  bool posted(int moe_layer) {
    tiers_.uploader.poll();
    tiers_.poll_reads();
    if (setup_.complete || load_flag(tiers_.exchange.mailboxes[moe_layer].posted) == ticket_) return true;
    if (since_last_layer_.seconds() > host_patience_seconds) abandon_stalled_step();
    return false;
  }

  /// Does the host's part of one layer while a CUDA graph is replayed: waits for the selected experts, tells
  /// the GPU which misses to fetch, runs the other misses on the CPU and starts the prefetch for the next
  /// layer.
  void serve_replayed_layer(int moe_layer, int rows) {
    if (!setup_.complete) {
      while (!posted(moe_layer)) {
      }
      plan(moe_layer, rows);
    }
    finish(moe_layer, rows);
  }

  /// Uses idle PCIe time to replace low-scoring cached experts. Call it while waiting for the output head or
  /// a draft. It leaves the main model's last layer alone, because the GPU may still be running those
  /// experts.
  void use_idle_pcie() {
    if (!setup_.complete && tiers_.cache.has_slots())
      prefetcher_.upgrade_one_slot(setup_.trunk_moe_layers - 1);
  }

  /// Whether the GPU has timed out waiting for the host. It then runs to the end of the step, but its results
  /// are invalid.
  bool has_timed_out() { return load_flag(tiers_.exchange.alarm->state) != step_alarm::quiet; }

  /// Call once the GPU has finished the step. Throws if storage finds that a model file was changed or
  /// damaged.
  void close_step() {
    if (has_timed_out()) {
      tiers_.uploader.drain();
      fetches_.forget_fetched();
    }
    if (setup_.complete) return;
    tiers_.finish_reads(counts_);
    if (setup_.trunk_moe_layers > 0) prefetcher_.renew_core(setup_.trunk_moe_layers - 1);
  }

  /// Aborts the step: releases a GPU that may be waiting for a reply that the host will never send.
  void raise_alarm() { store_flag(tiers_.exchange.alarm->state, step_alarm::raised_by_host); }

 private:
  static std::uint32_t load_flag(std::uint32_t& flag) {
    return std::atomic_ref(flag).load(std::memory_order_acquire);
  }
  static void store_flag(std::uint32_t& flag, std::uint32_t value) {
    std::atomic_ref(flag).store(value, std::memory_order_release);
  }

  [[noreturn]] static void abandon_stalled_step() {
    throw error("the GPU has stopped answering in a decode step; check its driver, or run with " +
                option_name("steps", "segmented"));
  }

  bool prefetches_from_disk() const { return predictions() == max_predictions; }

  /// Fills `to_gpu_` with the selected experts that were not cached when the step began, and counts the hits.
  void find_misses(int moe_layer) {
    to_gpu_.clear();
    for (const int expert : groups_.experts()) {
      if (tiers_.cache.is_visible({moe_layer, expert})) {
        counts_.cache += groups_.rows_of(expert);
      } else {
        to_gpu_.push_back({expert, groups_.rows_of(expert)});
      }
    }
  }

  /// Moves the misses that have been prefetched, or soon will be, from `to_gpu_` to `fetches_`, the list of
  /// misses that the GPU will run.
  void use_prefetched() {
    const bool may_wait = prefetcher_.lands_soon();
    std::erase_if(to_gpu_, [&](const miss& one) {
      if (!fetches_.add_prefetched(one.expert, may_wait)) return false;
      counts_.prefetched += one.rows;
      return true;
    });
  }

  /// Starts disk reads for the misses, and moves to `to_cpu_` those that the GPU cannot fetch now: they are
  /// still on disk, are already being copied, or are in unpinned RAM (unless the user has fixed the PCIe
  /// share). Sorts the rest by how many tokens selected them and then by eviction score, since a fetched
  /// expert stays cached.
  void sort_misses(int moe_layer) {
    const expert_cache& cache = tiers_.cache;
    if (moe_layer < setup_.trunk_moe_layers || !prefetches_from_disk())
      tiers_.submit(moe_layer, to_gpu_, read_purpose::decode);
    to_cpu_.clear();
    std::erase_if(to_gpu_, [&](const miss& one) {
      const expert_id id{moe_layer, one.expert};
      const bool stays = !cache.has_slots() || cache.holds(id) || !tiers_.storage.ready(id) ||
                         !(planner_.is_fixed() || tiers_.storage.is_pinned(id));
      if (stays) to_cpu_.push_back(one);
      return stays;
    });
    const std::span<const float> scores = cache.scores(moe_layer);
    std::ranges::sort(to_gpu_, [&](const miss& a, const miss& b) {
      return a.rows != b.rows ? a.rows > b.rows : scores[a.expert] > scores[b.expert];
    });
  }

  /// Reads the experts that the GPU's router has selected for a layer, and decides which misses the GPU
  /// fetches and which the CPU runs.
  void plan(int moe_layer, int rows) {
    const expert_shape& shape = tiers_.catalogue[moe_layer].shape;
    prefetcher_.on_layer_posted(moe_layer, rows);
    fetches_.open(moe_layer, ticket_);
    selections_ = std::span(tiers_.exchange.mailboxes[moe_layer].selections,
                            static_cast<std::size_t>(rows) * shape.top_k);
    if (setup_.on_selections) setup_.on_selections(moe_layer, selections_, shape.top_k);
    groups_.assign(selections_, shape.count);
    counts_.skipped += selections_.size() - groups_.size();
    find_misses(moe_layer);
    use_prefetched();
    sort_misses(moe_layer);

    const gpu_schedule gpu = prefetcher_.schedule(rows);
    const bool may_divide = !to_gpu_.empty() && prefetcher_.is_queue_punctual() && divider_.is_ready();
    auto [wanted, host_share] = may_divide ? planner_.divide(moe_layer, to_gpu_, to_cpu_, gpu)
                                           : miss_division{planner_.to_gpu(moe_layer, to_gpu_, to_cpu_, gpu)};
    for (int copied = 0; const miss& one : to_gpu_) {
      if (copied < wanted && copy_to_gpu({moe_layer, one.expert}, host_share > 0)) {
        ++copied;
        counts_.pcie += one.rows;
        counts_.pcie_bytes += shape.packed_bytes();
      } else if (copied < wanted || !divide(moe_layer, rows, one, std::exchange(host_share, 0))) {
        to_cpu_.push_back(one);
      }
    }
    send_plan(moe_layer);
  }

  bool divide(int moe_layer, int rows, const miss& one, double host_share) {
    const exchange_buffers& exchange = tiers_.exchange;
    return host_share > 0 &&
           divider_.run(
               {moe_layer, read_purpose::decode, exchange.inputs, rows, exchange.sums, planner_, counts_},
               one, groups_.selections_of(one.expert), host_share, fetches_,
               [&](double sent) { prefetcher_.on_miss_uploaded(moe_layer, sent); });
  }

  /// Adds a miss to the plan, and returns whether it could. While the GPU is running the cached experts it
  /// cannot fetch, so until then the host queues the copies. The host also queues them in a layer that has
  /// a divided expert, since that layer's plan is sent late.
  bool copy_to_gpu(expert_id id, bool layer_divides) {
    if ((layer_divides || prefetcher_.is_pcie_free_before_fetch()) &&
        fetches_.upload(id.index, selections_)) {
      prefetcher_.on_miss_uploaded(id.layer);
      return true;
    }
    return fetches_.fetch(id.index, selections_, planner_.is_fixed());
  }

  /// Sends the GPU its plan (the list of misses that it is to fetch and run), unless it lists experts whose
  /// copies are about to arrive: PCIe is busy until then, so a fetch would gain nothing by starting.
  /// The CPU can run its share meanwhile. Returns whether the plan has been sent.
  bool send_plan(int moe_layer) {
    if (fetches_.is_sent()) return true;
    if (!fetches_.has_landed() && !prefetcher_.is_overdue()) return false;
    fetches_.send();
    prefetcher_.on_plan_sent(moe_layer, fetches_.fetched());
    return true;
  }

  void send_plan_blocking(int moe_layer) {
    while (!send_plan(moe_layer)) {
    }
  }

  /// Sends the plan once its copies have finished, and advances the prefetch. If the plan lists fetches, the
  /// prefetch waits until it is sent, so as not to delay them.
  void keep_pcie_busy(int moe_layer) {
    if ((send_plan(moe_layer) || fetches_.fetched() == 0) && tiers_.cache.has_slots()) prefetcher_.advance();
  }

  /// For the draft layer: outputs zeros for the experts that are not in RAM instead of waiting for the disk.
  /// Drafts are verified, so this cannot change an answer.
  void skip_experts_on_disk(int moe_layer) {
    const std::size_t width = tiers_.catalogue[moe_layer].shape.width;
    std::erase_if(to_cpu_, [&](const miss& one) {
      if (tiers_.in_ram(moe_layer, one.expert)) return false;
      for (const std::int32_t selection : groups_.selections_of(one.expert))
        std::fill_n(tiers_.exchange.outputs + selection * width, width, 0.0F);
      counts_.skipped += one.rows;
      return true;
    });
  }

  /// The host's work after `plan`: runs the misses that it left to the CPU, prefetches for the next layer,
  /// updates the eviction scores, and frees slots for the next step's prefetches.
  void finish(int moe_layer, int rows) {
    const expert_shape& shape = tiers_.catalogue[moe_layer].shape;
    if (setup_.complete) {
      counts_.cache += static_cast<std::uint64_t>(rows) * shape.top_k;
      return;
    }
    // The main model's last layer prefetches for the next step's first. The draft layer prefetches for
    // itself.
    const int next =
        moe_layer < setup_.trunk_moe_layers ? (moe_layer + 1) % setup_.trunk_moe_layers : moe_layer;
    prefetcher_.set_target(next, rows, logits_.predicted(moe_layer, rows, 0));
    if (!to_cpu_.empty()) run_cpu_misses(moe_layer, rows);
    while (!fetches_.is_sent()) keep_pcie_busy(moe_layer);
    if (tiers_.cache.has_slots()) {
      prefetcher_.finish_target();
      update_disk_prefetch_and_core(moe_layer, rows);
    }
    tiers_.cache.observe({moe_layer, selections_, shape.top_k, logits_.own(moe_layer, rows)});
    if (tiers_.cache.has_slots())
      tiers_.cache.keep_empty(moe_layer, prefetcher_.spare_slots(moe_layer, rows), selections_);
    since_last_layer_.restart();
  }

  void run_cpu_misses(int moe_layer, int rows) {
    const exchange_buffers& exchange = tiers_.exchange;
    if (moe_layer == setup_.trunk_moe_layers) skip_experts_on_disk(moe_layer);
    // A disk read blocks the host, so the GPU must first be told which misses to fetch.
    const auto in_ram = [&](const miss& one) { return tiers_.in_ram(moe_layer, one.expert); };
    if (!fetches_.is_sent() && !std::ranges::all_of(to_cpu_, in_ram)) send_plan_blocking(moe_layer);
    auto meanwhile = [&] { keep_pcie_busy(moe_layer); };
    tiers_.run_on_host({moe_layer, read_purpose::decode, exchange.inputs, rows, exchange.outputs, planner_,
                        counts_, std::ref(meanwhile)},
                       to_cpu_, [&](host_batch& batch, const miss& one, expert_lease lease) {
                         batch.add(std::move(lease), groups_.selections_of(one.expert),
                                   tiers_.catalogue[moe_layer].shape.top_k, std::identity{});
                       });
    store_flag(exchange.mailboxes[moe_layer].served, ticket_);
  }

  void update_disk_prefetch_and_core(int moe_layer, int rows) {
    if (prefetches_from_disk()) {
      drive_prefetcher_.update(moe_layer, rows);
      tiers_.reading = true;
    }
    // The GPU has run this layer's router, so it no longer reads the previous layer's slots.
    if (moe_layer > 0) prefetcher_.renew_core(moe_layer - 1);
  }

  expert_tiers<Backend>& tiers_;
  miss_planner planner_;
  expert_prefetcher<Backend> prefetcher_;
  decode_setup setup_;
  posted_logits logits_{tiers_.exchange.logits, setup_.shape, setup_.trunk_moe_layers, predictions()};
  drive_prefetcher drive_prefetcher_{tiers_.cache, tiers_.storage, logits_};
  pick_counts& counts_;
  bool capturing_ = false;
  std::uint32_t ticket_ = 0;
  stopwatch since_last_layer_;

  // State of the layer that is being served.
  std::span<const std::int32_t> selections_;
  selection_groups groups_;
  std::vector<miss> to_gpu_, to_cpu_;
  fetch_list<Backend> fetches_{tiers_};
  expert_divider<Backend> divider_{tiers_, setup_.divided_expert};
};

}  // namespace strata::detail
