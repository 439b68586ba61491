#pragma once

#include <algorithm>
#include <stdexcept>

#include "strata/moe/offload/staging.hpp"
#include "strata/moe/offload/tiers.hpp"

namespace strata::detail {

/// The layout of one prefill pass, which takes a span of the prompt through the layers, one layer at a time.
struct prefill_pass {
  int chunks = 1;           ///< Each layer runs this many chunks before the next layer starts.
  int moe_layers = 0;       ///< The stage's MoE layers, not counting the draft layer.
  int host_selections = 0;  ///< The most selections that the CPU may run in one chunk.
  /// No expert is copied: the CPU runs them all, directly on the layer's buffers.
  bool in_place = false;
  std::span<std::byte> staging;
  group_lists lists;  ///< In VRAM, with the same layout as `pinned_lists`.
  group_lists pinned_lists;
};

/// Runs the routed experts of one prefill pass, copying each expert to the GPU at most once.
///
/// Prefill is limited by PCIe, so the aim is to keep PCIe busy. While the GPU computes, the next layer's
/// highest-scoring experts are copied to the staging area. Once that layer's selections are known, its other
/// selected experts follow, except those with so few tokens that the CPU is faster. After the layer's last
/// chunk, the best staged experts move into the cache.
///
/// An unpinned expert must first be packed into pinned memory by the CPU. So pinned experts are copied during
/// that packing, and the next layer's unpinned ones are packed while the host would otherwise wait for the
/// GPU.
///
/// If some experts are not in RAM, prefill is limited by the disk. Then only selected experts are read, and a
/// long pass also reads the next layer's likeliest experts whenever the disk would be idle. A very long pass
/// reads the whole layer at its first chunk, since a later chunk's reads would queue behind those prefetches
/// while the GPU stood idle.
template <backend Backend>
class prefill_experts {
 public:
  prefill_experts(expert_tiers<Backend>& tiers, miss_planner& planner, const prefill_pass& layout,
                  pick_counts& counts)
      : tiers_(tiers),
        device_(tiers.device),
        planner_(planner),
        pass_(layout),
        counts_(counts),
        staging_(tiers.catalogue, layout.staging),
        copies_whole_layers_(layout.chunks > 1 &&
                             layout.staging.size() >= largest_layer(tiers.catalogue, layout.moe_layers) &&
                             !planner.is_fixed()) {}

  static int predictions() { return 0; }

  void route(int moe_layer, const window& rows, routed_layer& layer) {
    if (served_ == 0) {
      groups_.assign({}, layer.shape.count);
      prefetch(moe_layer, 0, true);
    }
    tiers_.route(device_, rows, layer);
    const std::size_t count = rows.rows;
    device_.copy(queue::compute, tiers_.exchange.prefill_selections, layer.selections,
                 count * layer.shape.top_k * sizeof(std::int32_t));
    selections_copied_ = device_.mark(queue::compute);
    if (pass_.in_place || copies_whole_layers_ || pass_.host_selections == 0) return;
    device_.copy(queue::compute, tiers_.exchange.inputs, layer.input,
                 count * layer.shape.width * sizeof(float));
    inputs_copied_ = device_.mark(queue::compute);
  }

  void serve(int moe_layer, const window& rows, routed_layer& layer) {
    prefetch_until(misses_copied_);
    const stopwatch pcie_idle;
    prefetch_until(selections_copied_);
    held_back_.clear();
    const double idle_seconds = pcie_idle.seconds();
    tiers_.uploader.poll();
    tiers_.uploader.collect();

    const int chunk = served_++ % pass_.chunks;
    if (chunk == 0) {
      staging_.begin_layer(moe_layer);
      held_.clear();
    }
    const std::span selections(tiers_.exchange.prefill_selections,
                               static_cast<std::size_t>(rows.rows) * layer.shape.top_k);
    groups_.assign(selections, layer.shape.count);
    const std::int64_t per_expert = selections_per_expert(rows, layer.shape);
    split_misses(moe_layer, per_expert >= very_long_pass);
    const bool has_next = moe_layer + 1 < pass_.moe_layers;
    if (!pass_.in_place) run_on_device(moe_layer, rows, layer, chunk);
    const bool needs_read_buffers = holds_layer() && chunk < pass_.chunks - 1;
    if (has_next && per_expert >= long_pass && !needs_read_buffers) read_ahead(moe_layer + 1);
    if (has_next && (chunk == 0 || copies_whole_layers_))
      prefetch(moe_layer + 1, idle_seconds, chunk == pass_.chunks - 1);
    if (!to_cpu_.empty()) run_on_host(moe_layer, rows, layer);
    if (is_balanced_) planner_.observe_pcie(!device_.reached(misses_copied_));
    tiers_.cache.observe(
        {.layer = moe_layer, .experts = selections, .top_k = layer.shape.top_k, .is_prefill = true});
    send_and_run(moe_layer, rows, on_drive_, run_from_drive_);
    if (tiers_.cache.has_slots() && chunk == pass_.chunks - 1) seed_cache(moe_layer);
    tiers_.finish_reads(counts_);
  }

 private:
  // The mean selections per expert from which a pass is expected to need most of a layer's experts
  // (`long_pass`), or nearly all of them (`very_long_pass`).
  static constexpr int long_pass = 32, very_long_pass = 160;
  /// More prefetches in the transfer queue would delay the misses, once those are known.
  static constexpr int most_batches_ahead = 3;

  const std::byte* address_of(int moe_layer, int expert) const {
    const std::byte* cached = tiers_.cache.find({moe_layer, expert});
    return cached ? cached : staging_.find(moe_layer, expert);
  }

  /// All of a layer's experts for which `wanted` holds.
  std::vector<miss> select(int moe_layer, auto wanted) const {
    std::vector<miss> chosen;
    for (int expert = 0; expert < tiers_.catalogue[moe_layer].shape.count; ++expert)
      if (wanted(expert)) chosen.push_back({expert, groups_.rows_of(expert)});
    return chosen;
  }

  void sort_by_score(int moe_layer, std::vector<miss>& experts) {
    const std::span<const float> scores = tiers_.cache.scores(moe_layer);
    std::ranges::stable_sort(experts, std::greater{}, [&](const miss& one) { return scores[one.expert]; });
  }

  /// Whether the leases of the CPU's experts are kept from chunk to chunk, so that each is read from disk
  /// once.
  bool holds_layer() const { return pass_.chunks > 1 && planner_.is_fixed(); }

  std::int64_t selections_per_expert(const window& rows, const expert_shape& shape) const {
    return std::int64_t{rows.rows} * pass_.chunks * shape.top_k / shape.count;
  }

  /// Splits the misses three ways: `to_gpu_` are copied now, `on_drive_` are copied once they have been read
  /// from disk, and `to_cpu_` run on the CPU.
  void split_misses(int moe_layer, bool reads_all) {
    to_gpu_ = select(moe_layer, [&](int e) {
      return !address_of(moe_layer, e) &&
             (groups_.rows_of(e) > 0 || (copies_whole_layers_ && (reads_all || tiers_.in_ram(moe_layer, e))));
    });
    tiers_.submit(moe_layer, to_gpu_, read_purpose::prompt);
    int room = staging_.room_for(moe_layer);
    on_drive_.clear();
    std::erase_if(to_gpu_, [&](const miss& one) {
      if (planner_.is_fixed() || room == 0 || tiers_.in_ram(moe_layer, one.expert)) return false;
      on_drive_.push_back(one);
      --room;
      return true;
    });
    for (miss& one : to_gpu_)
      if (!tiers_.storage.is_pinned({moe_layer, one.expert}))
        one.packing_seconds = tiers_.uploader.packing_seconds(moe_layer);
    planner_.sort_by_saving(moe_layer, to_gpu_);
    auto count = static_cast<int>(to_gpu_.size());
    const int least = copies_whole_layers_ ? count : planner_.to_gpu(moe_layer, to_gpu_);
    for (int host_selections = 0; count > least; --count) {
      host_selections += to_gpu_[count - 1].rows;
      if (host_selections > pass_.host_selections) break;
    }
    count = std::min(count, room);
    is_balanced_ = count == least && count > 0 && count < std::ssize(to_gpu_) && on_drive_.empty();
    if (copies_whole_layers_ && count < std::ssize(to_gpu_))
      throw std::logic_error("a layer's experts have no room to be staged");
    to_cpu_.assign(to_gpu_.begin() + count, to_gpu_.end());
    to_gpu_.resize(count);
    std::ranges::sort(to_cpu_, {}, &miss::expert);
    std::ranges::sort(to_gpu_, {},
                      [](const miss& one) { return std::pair(one.packing_seconds, one.expert); });
  }

  /// Appends a group for each of `experts` to the pinned lists, and returns the grouped GEMM that runs them.
  grouped_experts_op list_groups(int moe_layer, std::vector<miss> experts, const routed_layer& layer) {
    std::erase_if(experts, [](const miss& one) { return one.rows == 0; });
    std::ranges::stable_sort(experts, std::greater{}, &miss::rows);
    grouped_experts_op op{layer, pass_.lists.groups + listed_groups_, pass_.lists.order, 0, 0, 0};
    for (const miss& one : experts) {
      pass_.pinned_lists.groups[listed_groups_++] = {address_of(moe_layer, one.expert), listed_selections_,
                                                     one.rows};
      std::ranges::copy(groups_.selections_of(one.expert), pass_.pinned_lists.order + listed_selections_);
      listed_selections_ += one.rows;
      ++op.group_count;
      op.selection_count += one.rows;
      op.largest = std::max(op.largest, one.rows);
      (tiers_.cache.find({moe_layer, one.expert}) ? counts_.cache : counts_.pcie) += one.rows;
    }
    return op;
  }

  /// Assigns a row of the host's output buffer to each selection that the CPU runs. The others get -1.
  void list_host_rows(routed_layer& layer) {
    std::fill_n(pass_.pinned_lists.host_rows, groups_.size(), -1);
    int next = 0;
    for (const miss& one : to_cpu_)
      for (const std::int32_t selection : groups_.selections_of(one.expert))
        pass_.pinned_lists.host_rows[selection] = next++;
    layer.host_rows = pass_.lists.host_rows;
    layer.host_outputs = tiers_.exchange.outputs;
  }

  /// Copies `experts` to their staging places, and returns the fence at which they have arrived. The pinned
  /// ones must come first in the list. They are interleaved with the packs of unpinned ones, so that PCIe
  /// copies while the CPU packs.
  fence send(int moe_layer, std::span<const miss> experts) {
    const auto send_each = [&](std::span<const miss> some) {
      for (const miss& one : some) {
        const expert_id id{moe_layer, one.expert};
        tiers_.uploader.send(id, tiers_.take(id, read_purpose::prompt, counts_),
                             staging_.find(moe_layer, one.expert));
      }
    };
    std::span pinned = experts.first(std::ranges::count(experts, 0.0, &miss::packing_seconds));
    std::span unpinned = experts.subspan(pinned.size());
    constexpr std::size_t pack_size = expert_uploader<Backend>::pack_size;
    for (std::size_t packs = ceil_div(unpinned.size(), pack_size); packs > 0; --packs) {
      const std::size_t between = ceil_div(pinned.size(), packs),
                        packed = std::min(pack_size, unpinned.size());
      send_each(pinned.first(between));
      send_each(unpinned.first(packed));
      pinned = pinned.subspan(between);
      unpinned = unpinned.subspan(packed);
    }
    send_each(pinned);
    return tiers_.uploader.flush();
  }

  void send_and_run(int moe_layer, const window& rows, std::span<const miss> experts,
                    const grouped_experts_op& run) {
    if (experts.empty()) return;
    misses_copied_ = send(moe_layer, experts);
    counts_.pcie_bytes += experts.size() * run.layer.shape.packed_bytes();
    device_.hold(queue::compute, misses_copied_);
    if (run.group_count > 0) device_.run(rows, run);
  }

  /// Queues the cached and the prefetched experts first, and then the misses that are copied from RAM.
  void run_on_device(int moe_layer, const window& rows, routed_layer& layer, int chunk) {
    listed_groups_ = listed_selections_ = 0;
    const grouped_experts_op early =
        list_groups(moe_layer, select(moe_layer, [&](int e) { return address_of(moe_layer, e); }), layer);
    staging_.place(moe_layer, to_gpu_);
    const grouped_experts_op late = list_groups(moe_layer, to_gpu_, layer);
    staging_.place(moe_layer, on_drive_);
    run_from_drive_ = list_groups(moe_layer, on_drive_, layer);
    if (!to_cpu_.empty()) list_host_rows(layer);
    device_.copy(queue::compute, pass_.lists.groups, pass_.pinned_lists.groups, pass_.lists.bytes);

    if (chunk == 0) device_.hold(queue::compute, prefetched_);
    if (early.group_count > 0) device_.run(rows, early);
    misses_copied_ = {};
    send_and_run(moe_layer, rows, to_gpu_, late);
  }

  /// Asks storage to read the layer's experts that are only on disk, likeliest first, when the disk is idle.
  void read_ahead(int moe_layer) {
    std::vector<expert_id> absent;
    for (const miss& one :
         select(moe_layer, [&](int e) { return !address_of(moe_layer, e) && !tiers_.in_ram(moe_layer, e); }))
      absent.push_back({moe_layer, one.expert});
    if (absent.empty()) return;
    const expert_usage& usage = tiers_.cache.usage(moe_layer);
    std::ranges::stable_sort(absent, std::greater{}, [&](expert_id id) { return usage.worth(id.index); });
    tiers_.anticipate(moe_layer, absent);
  }

  /// Starts copying the next layer's highest-scoring experts: as many as PCIe could copy in `idle_seconds`,
  /// the time that it was idle before this chunk, or all that fit if whole layers are copied. Unpinned
  /// experts are left in `held_back_`, and after a layer's last chunk so are all the others that fit.
  void prefetch(int moe_layer, double idle_seconds, bool last_chunk) {
    if (planner_.is_fixed()) return;
    std::vector<miss> experts =
        select(moe_layer, [&](int e) { return !address_of(moe_layer, e) && tiers_.in_ram(moe_layer, e); });
    const std::size_t bytes = tiers_.catalogue[moe_layer].shape.packed_bytes();
    std::size_t count = staging_.room_for(moe_layer);
    const auto timely = static_cast<std::size_t>(idle_seconds * planner_.pcie_rate()) / bytes;
    if (!copies_whole_layers_ && !last_chunk) {
      count = std::min(count, timely);
    } else if (!last_chunk) {
      // Leave room for every expert of the current layer that is not staged. Even a cached one may need it,
      // because decode steps between the chunks can evict it.
      const std::size_t unstaged =
          select(moe_layer - 1, [&](int e) { return !staging_.find(moe_layer - 1, e); }).size();
      count -=
          std::min(count, ceil_div(unstaged * tiers_.catalogue[moe_layer - 1].shape.packed_bytes(), bytes));
    }
    if (count == 0 || experts.empty()) return;
    sort_by_score(moe_layer, experts);
    experts.resize(std::min(count, experts.size()));
    const auto last = experts.begin() + std::min(copies_whole_layers_ ? count : timely, experts.size());
    const auto first_held = std::stable_partition(experts.begin(), last, [&](const miss& one) {
      return tiers_.storage.is_pinned({moe_layer, one.expert});
    });
    held_back_.assign(first_held, experts.end());
    held_back_moe_layer_ = moe_layer;
    experts.erase(first_held, experts.end());
    std::ranges::sort(experts, {}, &miss::expert);
    send_ahead(moe_layer, experts);
  }

  void send_ahead(int moe_layer, std::span<const miss> experts) {
    staging_.place(moe_layer, experts);
    prefetched_ = send(moe_layer, experts);
    counts_.fill_bytes += experts.size() * tiers_.catalogue[moe_layer].shape.packed_bytes();
  }

  /// Waits for `point`. Meanwhile it sends the experts that the last `prefetch` held back, a few at a time,
  /// just fast enough that PCIe never falls idle.
  void prefetch_until(fence point) {
    while (!held_back_.empty() && !device_.reached(point)) {
      tiers_.poll_reads();
      tiers_.uploader.poll();
      if (tiers_.uploader.batches_in_flight() >= most_batches_ahead || !tiers_.uploader.can_pack()) continue;
      std::vector<miss> few;
      for (; !held_back_.empty() && std::ssize(few) < tiers_.uploader.pack_size; held_back_.pop_front())
        if (tiers_.in_ram(held_back_moe_layer_, held_back_.front().expert)) few.push_back(held_back_.front());
      send_ahead(held_back_moe_layer_, few);
    }
    tiers_.wait(point);
  }

  void run_on_host(int moe_layer, const window& rows, const routed_layer& layer) {
    const auto add = [&](host_batch& batch, const miss& one, expert_lease lease) {
      if (lease.hold && holds_layer()) held_.push_back(lease.hold);
      batch.add(std::move(lease), groups_.selections_of(one.expert), layer.shape.top_k, [&](int selection) {
        return pass_.in_place ? selection : pass_.pinned_lists.host_rows[selection];
      });
    };
    device_.wait(inputs_copied_);
    tiers_.run_on_host(
        {moe_layer, read_purpose::prompt, pass_.in_place ? layer.input : tiers_.exchange.inputs, rows.rows,
         pass_.in_place ? layer.outputs : tiers_.exchange.outputs, planner_, counts_},
        to_cpu_, add);
  }

  /// Moves the highest-scoring staged experts into the cache. They are already in VRAM, so the copy is cheap.
  void seed_cache(int moe_layer) {
    expert_cache& cache = tiers_.cache;
    std::vector<miss> staged =
        select(moe_layer, [&](int e) { return staging_.find(moe_layer, e) && !cache.holds({moe_layer, e}); });
    sort_by_score(moe_layer, staged);
    for (const miss& one : staged) {
      const expert_id id{moe_layer, one.expert};
      if (cache.usable_slots(moe_layer) == 0) break;
      if (cache.empty_slots(moe_layer) == 0 &&
          cache.scores(moe_layer)[one.expert] <= cache.admission_score(moe_layer))
        break;
      device_.copy(queue::compute, cache.claim(id), staging_.find(moe_layer, one.expert),
                   tiers_.catalogue[moe_layer].shape.packed_bytes());
      cache.publish(id);
    }
  }

  expert_tiers<Backend>& tiers_;
  Backend& device_;
  miss_planner& planner_;
  prefill_pass pass_;
  pick_counts& counts_;
  expert_staging staging_;
  /// Whether every expert in RAM is copied, selected or not. With several chunks, the later chunks'
  /// selections are not known in time to prefetch by them.
  bool copies_whole_layers_;
  int served_ = 0;
  fence selections_copied_, inputs_copied_, prefetched_, misses_copied_;
  std::vector<std::shared_ptr<const void>> held_;
  /// Experts that may still be prefetched, highest score first. The staging area has room for them.
  std::deque<miss> held_back_;
  int held_back_moe_layer_ = 0;

  // State of the chunk that is being served.
  selection_groups groups_;
  std::vector<miss> to_gpu_, on_drive_, to_cpu_;
  bool is_balanced_ = false;  ///< Whether PCIe and the CPU are expected to finish the misses together.
  int listed_groups_ = 0, listed_selections_ = 0;
  grouped_experts_op run_from_drive_{};
};

}  // namespace strata::detail
