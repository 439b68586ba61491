#pragma once

#include <deque>
#include <utility>

#include "strata/core/stopwatch.hpp"
#include "strata/moe/expert_cache.hpp"
#include "strata/moe/offload/buffers.hpp"
#include "strata/moe/offload/packing.hpp"

namespace strata::detail {

/// Copies experts to the GPU on the back end's transfer queue (a second stream), in parallel with its
/// kernels. The GPU cannot read unpinned RAM, so such experts are first copied ("packed") into a ring of
/// pinned bounce buffers.
template <backend Backend>
class expert_uploader {
 public:
  expert_uploader(Backend& device, const expert_catalogue& catalogue, expert_cache& cache, std::byte* bounce)
      : device_(device),
        catalogue_(catalogue),
        cache_(cache),
        bounce_(bounce),
        bounce_bytes_(largest_expert(catalogue)) {}

  /// The number of unpinned experts that are copied together into one part of the ring of pinned bounce
  /// buffers.
  static constexpr int pack_size = 4;

  /// Queues a copy of an expert to `to`. Experts of one layer that are adjacent at both source and target are
  /// merged into one copy, so the copy may not start before `flush`.
  void send(expert_id id, expert_lease lease, std::byte* to) {
    if (!lease.packed) return add_to_pack(id.layer, std::move(lease), to);
    add_to_run(id.layer, lease.packed, to);
    if (lease.hold) open_batch_.holds.push_back(std::move(lease.hold));
  }

  /// Like `send`, to the cache slot claimed for the expert. Once it has arrived, `collect` marks it as cached
  /// (`expert_cache::publish`).
  void fill(expert_id id, expert_lease lease, std::byte* slot) {
    open_batch_.fills.push_back(id);
    send(id, std::move(lease), slot);
  }

  /// Like `send`, for a pinned expert, but leaves out its first `skipped` bytes.
  void send_tail(expert_id id, const expert_lease& lease, std::byte* to, std::size_t skipped) {
    start_run();
    run_ = {id.layer, lease.packed + skipped, to + skipped,
            catalogue_[id.layer].shape.packed_bytes() - skipped};
    if (lease.hold) open_batch_.holds.push_back(lease.hold);
  }

  /// Starts all queued copies, which are then tracked together as one `copy_batch`, and returns the fence at
  /// which they have arrived.
  fence flush() {
    start_run();
    send_pack();
    const fence landed = open_batch_.landed = device_.mark(queue::transfer);
    if (batches_in_flight() == 0) since_progress_.restart();
    in_flight_.push_back(std::exchange(open_batch_, {}));
    return landed;
  }

  /// Whether the next part of the ring of pinned bounce buffers is free. If not, sending an unpinned expert
  /// blocks until earlier copies finish. That must not happen while a kernel waits for the host, because the
  /// driver may have queued those copies behind that kernel, which would deadlock.
  bool can_pack() { return device_.reached(part_free_[next_part_]); }
  /// How long the host's threads take to copy one of a layer's experts into pinned memory, as measured.
  double packing_seconds(int moe_layer) const {
    return static_cast<double>(catalogue_[moe_layer].shape.packed_bytes()) * packing_seconds_per_byte_;
  }

  /// Checks which batches of copies (one for each `flush`) have reached the GPU. It calls the driver, which
  /// takes a microsecond or two.
  void poll() {
    for (; landed_ < in_flight_.size() && device_.reached(in_flight_[landed_].landed); ++landed_)
      since_progress_.restart();
  }

  /// The number of batches of copies (one for each `flush`) that had not arrived at the last `poll`.
  int batches_in_flight() const { return static_cast<int>(in_flight_.size() - landed_); }

  /// How long the oldest of those batches has been at the head of the queue, or zero if there is none.
  double seconds_without_progress() const { return batches_in_flight() > 0 ? since_progress_.seconds() : 0; }

  /// For the copies that `poll` found to have arrived: marks the experts sent by `fill` as cached, and
  /// releases the leases that kept the sources in RAM.
  void collect() {
    for (; landed_ > 0; --landed_, in_flight_.pop_front())
      for (const expert_id id : in_flight_.front().fills) cache_.publish(id);
  }

  void drain() {
    device_.wait(flush());
    poll();
    collect();
  }

 private:
  static constexpr int ring_parts = bounce_slots / pack_size;

  struct copy_batch {
    fence landed;
    std::vector<expert_id> fills;
    std::vector<std::shared_ptr<const void>> holds;
  };

  struct contiguous_run {
    int moe_layer = -1;
    const std::byte* from = nullptr;
    std::byte* to = nullptr;
    std::size_t bytes = 0;
  };

  void add_to_run(int moe_layer, const std::byte* from, std::byte* to) {
    if (moe_layer != run_.moe_layer || run_.from + run_.bytes != from || run_.to + run_.bytes != to) {
      start_run();
      run_ = {moe_layer, from, to, 0};
    }
    run_.bytes += catalogue_[moe_layer].shape.packed_bytes();
  }

  void start_run() {
    if (run_.bytes > 0) device_.copy(queue::transfer, run_.to, run_.from, run_.bytes);
    run_ = {};
  }

  void add_to_pack(int moe_layer, expert_lease lease, std::byte* to) {
    if (moe_layer != pack_moe_layer_) send_pack();
    pack_moe_layer_ = moe_layer;
    pack_.push_back(std::move(lease));
    pack_targets_.push_back(to);
    if (pack_.size() == pack_size) send_pack();
  }

  void send_pack() {
    if (pack_.empty()) return;
    const std::vector<expert_lease> leases = std::exchange(pack_, {});
    const std::vector<std::byte*> targets = std::exchange(pack_targets_, {});
    // Start the queued copy of pinned experts now, so that PCIe works while the CPU copies the unpinned ones
    // into pinned memory.
    if (run_.bytes > 0) {
      start_run();
      device_.mark(queue::transfer);
    }
    const int part = std::exchange(next_part_, (next_part_ + 1) % ring_parts);
    std::byte* packed = bounce_ + bounce_bytes_ * pack_size * part;
    const std::size_t bytes = catalogue_[pack_moe_layer_].shape.packed_bytes();
    device_.wait(part_free_[part]);
    const stopwatch watch;
    pack_experts(device_, catalogue_[pack_moe_layer_], leases, packed);
    const double sample = watch.seconds() / static_cast<double>(bytes * leases.size());
    packing_seconds_per_byte_ +=
        0.1 * (std::min(sample, 3 * packing_seconds_per_byte_) - packing_seconds_per_byte_);
    for (std::size_t i = 0; i < targets.size(); ++i)
      add_to_run(pack_moe_layer_, packed + i * bytes, targets[i]);
    start_run();
    part_free_[part] = device_.mark(queue::transfer);
  }

  Backend& device_;
  const expert_catalogue& catalogue_;
  expert_cache& cache_;
  std::byte* bounce_;
  std::size_t bounce_bytes_;
  fence part_free_[ring_parts];
  int next_part_ = 0;
  double packing_seconds_per_byte_ = 1 / 25e9;
  int pack_moe_layer_ = 0;
  std::vector<expert_lease> pack_;  ///< The unpinned experts that wait to be copied into pinned memory.
  std::vector<std::byte*> pack_targets_;
  contiguous_run run_;
  copy_batch open_batch_;
  std::deque<copy_batch> in_flight_;
  std::size_t landed_ = 0;  ///< How many of `in_flight_`, from the front, are known to have arrived.
  stopwatch since_progress_;
};

}  // namespace strata::detail
