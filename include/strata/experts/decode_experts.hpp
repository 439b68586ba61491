#pragma once

#include <algorithm>
#include <atomic>

#include "strata/core/error.hpp"
#include "strata/experts/ladder.hpp"

namespace strata::detail {

/// What a decode step's routed layers use in device memory.
struct decode_expert_memory {
  const std::byte* const* table;
  const std::uint32_t* ticket;
  std::byte* ledger;
};

/// Serves the experts of decode windows: the device runs the cached ones, while the host shares the misses
/// between PCIe and its own cores.
template <backend Backend>
class decode_experts {
 public:
  /// If the cache is `complete`, the host has no part.
  decode_experts(expert_ladder<Backend>& ladder, miss_planner planner, const decode_expert_memory& places,
                 bool complete, pick_counts& counts)
      : ladder_(ladder),
        planner_(std::move(planner)),
        memory_(places),
        complete_(complete),
        counts_(counts) {}

  /// While recording, layers are only queued, and `attend` must answer each when the recording is replayed.
  void set_recording(bool recording) { recording_ = recording; }

  /// Begins a step, and gives the ticket that the device must be handed.
  std::uint32_t open_step() {
    ladder_.uploader.collect();
    signal(ladder_.exchange.alarm->state, step_alarm::quiet);
    since_service_.restart();
    return ++ticket_;
  }

  void route(int bank, const window& rows, routed_layer& layer) {
    layer.residency = memory_.table + static_cast<std::size_t>(bank) * layer.shape.count;
    layer.ledger = memory_.ledger;
    layer.mailbox = complete_ ? nullptr : ladder_.exchange.mailboxes + bank;
    layer.ticket = memory_.ticket;
    layer.alarm = ladder_.exchange.alarm;
    layer.host_inputs = ladder_.exchange.inputs;
    layer.host_outputs = ladder_.exchange.outputs;
    ladder_.route(ladder_.device, rows, layer);
  }

  void serve(int bank, const window& rows, const routed_layer& layer) {
    Backend& device = ladder_.device;
    device.run(rows, experts_op{layer, experts_op::source::cached});
    if (complete_) {
      if (!recording_) attend(bank, rows.rows);
      return;
    }
    if (!recording_) {
      device.wait(device.mark(queue::compute));
      plan(bank, rows.rows);
    }
    device.run(rows, fetch_op{layer});
    device.run(rows, experts_op{layer, experts_op::source::fetched});
    if (!recording_) finish(bank, rows.rows);
  }

  /// Answers one layer of a recording that is running.
  void attend(int bank, int rows) {
    if (complete_) {
      counts_.cache += static_cast<std::uint64_t>(rows) * ladder_.catalogue[bank].shape.picks;
      return;
    }
    for (unsigned spins = 1; observe(ladder_.exchange.mailboxes[bank].posted) != ticket_; ++spins)
      if (spins % 4096 == 0 && since_service_.seconds() > patience_seconds) abandon_stalled_step();
    plan(bank, rows);
    finish(bank, rows);
  }

  /// Call once the device has finished. Throws if it gave up waiting for the host.
  void close_step() {
    if (observe(ladder_.exchange.alarm->state) != step_alarm::quiet) abandon_stalled_step();
  }

  /// Releases a device that may be waiting for an answer that will not come.
  void raise_alarm() { signal(ladder_.exchange.alarm->state, step_alarm::raised_by_host); }

 private:
  static constexpr double patience_seconds = 30;
  static constexpr double most_fills_at_once = 3;

  static std::uint32_t observe(std::uint32_t& flag) {
    return std::atomic_ref(flag).load(std::memory_order_acquire);
  }
  static void signal(std::uint32_t& flag, std::uint32_t value) {
    std::atomic_ref(flag).store(value, std::memory_order_release);
  }

  [[noreturn]] static void abandon_stalled_step() {
    throw error("the GPU and the host lost each other in a decode step; run with --steps segmented");
  }

  /// Sorts the misses into those that may cross, likeliest to be wanted again first, and the rest.
  void find_misses(int bank) {
    const expert_cache& cache = ladder_.cache;
    crossing_.clear();
    for (const int expert : groups_.experts()) {
      if (cache.find({bank, expert})) {
        counts_.cache += groups_.rows_of(expert);
      } else {
        crossing_.push_back({expert, groups_.rows_of(expert)});
      }
    }
    ladder_.submit(bank, crossing_, read_purpose::decode);
    staying_.clear();
    std::erase_if(crossing_, [&](const miss& one) {
      const expert_id id{bank, one.expert};
      const bool stays = !cache.has_slots() || cache.holds(id) || !ladder_.storage.ready(id);
      if (stays) staying_.push_back(one);
      return stays;
    });
    const expert_heat& heat = ladder_.cache.heat(bank);
    std::ranges::sort(crossing_, [&](const miss& a, const miss& b) {
      return a.rows != b.rows ? a.rows > b.rows : heat[a.expert] > heat[b.expert];
    });
  }

  /// Adds a fetch to the mailbox, if the expert can cross and has a slot to go to.
  bool try_fetch(int bank, const miss& one, expert_mailbox& mailbox) {
    const expert_id id{bank, one.expert};
    expert_lease lease = ladder_.storage.take(id, read_purpose::decode);
    // Copying an expert into pinned memory costs the CPU about as much as running it, so only a fixed share
    // does.
    if (!lease.packed && (!planner_.is_fixed() || mailbox.fetch_count >= bounce_slots)) return false;
    std::byte* slot = ladder_.cache.claim(id, picks_);
    if (!slot) return false;
    const expert_bank& source = ladder_.catalogue[bank];
    if (!lease.packed) {
      std::byte* bounce = ladder_.exchange.fetch_bounce + mailbox.fetch_count * source.shape.packed_bytes();
      pack_expert(ladder_.device, source, lease, bounce);
      lease.packed = bounce;
    }
    mailbox.fetches[mailbox.fetch_count++] = {lease.packed, slot, one.expert};
    ladder_.cache.publish(id);
    fetched_.push_back(std::move(lease));
    counts_.pcie += one.rows;
    counts_.pcie_bytes += source.shape.packed_bytes();
    return true;
  }

  void plan(int bank, int rows) {
    const expert_shape& shape = ladder_.catalogue[bank].shape;
    expert_mailbox& mailbox = ladder_.exchange.mailboxes[bank];
    idle_link_bytes_ += since_service_.seconds() * planner_.link_rate();
    fetched_.clear();  // The device has posted this layer, so it has finished with the last.
    picks_ = std::span(mailbox.picks, static_cast<std::size_t>(rows) * shape.picks);
    groups_.assign(picks_, shape.count);
    counts_.skipped += picks_.size() - groups_.size();
    find_misses(bank);

    const int wanted = planner_.crossing(bank, crossing_, staying_);
    mailbox.fetch_count = 0;
    for (const miss& one : crossing_)
      if (mailbox.fetch_count == wanted || !try_fetch(bank, one, mailbox)) staying_.push_back(one);
    signal(mailbox.planned, ticket_);
    since_service_.restart();
  }

  void finish(int bank, int rows) {
    const expert_shape& shape = ladder_.catalogue[bank].shape;
    if (!staying_.empty()) {
      batch_.clear();
      for (const miss& one : staying_)
        batch_.add(ladder_.storage.take({bank, one.expert}, read_purpose::decode),
                   groups_.picks_of(one.expert), shape.picks, std::identity{});
      ladder_.run_on_host(bank, batch_, staying_, ladder_.exchange.inputs, rows, ladder_.exchange.outputs,
                          planner_, counts_);
      signal(ladder_.exchange.mailboxes[bank].served, ticket_);
    }
    const auto fetched_bytes = static_cast<double>(fetched_.size() * shape.packed_bytes());
    idle_link_bytes_ -= std::max(0.0, fetched_bytes - since_service_.seconds() * planner_.link_rate());
    since_service_.restart();
    if (!ladder_.cache.has_slots()) return;
    ladder_.cache.heat(bank).observe(picks_, shape.picks);
    fill_while_idle(bank);
  }

  /// The link rests while the device does its dense work: spend that time on experts worth having.
  void fill_while_idle(int bank) {
    expert_cache& cache = ladder_.cache;
    const std::size_t bytes = ladder_.catalogue[bank].shape.packed_bytes();
    const auto cost = static_cast<double>(bytes);
    idle_link_bytes_ = std::min(idle_link_bytes_, most_fills_at_once * cost);
    bool sent = false;
    for (; idle_link_bytes_ >= cost; idle_link_bytes_ -= cost) {
      const std::optional<expert_id> id = cache.hottest_absent(bank);
      if (!id || !cache.deserves_slot(*id, picks_) || !ladder_.storage.ready(*id)) break;
      expert_lease lease = ladder_.storage.take(*id, read_purpose::decode);
      ladder_.uploader.fill(*id, std::move(lease), cache.claim(*id, picks_));
      counts_.fill_bytes += bytes;
      sent = true;
    }
    if (sent) ladder_.uploader.flush();
  }

  expert_ladder<Backend>& ladder_;
  miss_planner planner_;
  decode_expert_memory memory_;
  bool complete_;
  pick_counts& counts_;
  bool recording_ = false;
  std::uint32_t ticket_ = 0;
  stopwatch since_service_;
  double idle_link_bytes_ = 0;

  // The layer being served.
  std::span<const std::int32_t> picks_;
  pick_groups groups_;
  std::vector<miss> crossing_, staying_;
  std::vector<expert_lease> fetched_;
  host_batch batch_;
};

}  // namespace strata::detail
