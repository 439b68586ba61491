#pragma once

#include <cstring>
#include <deque>
#include <utility>

#include "strata/backend/concept.hpp"
#include "strata/experts/buffers.hpp"
#include "strata/experts/cache.hpp"
#include "strata/storage/concept.hpp"

namespace strata::detail {

/// Packs an expert into `to`, on all the host's threads.
template <backend Backend>
void pack_expert(Backend& device, const expert_bank& bank, const expert_lease& lease, std::byte* to) {
  constexpr std::size_t pieces = 4;
  device.for_each(static_cast<int>(bank.parts.size() * pieces), [&](int task) {
    const expert_part& part = bank.parts[task / pieces];
    const std::size_t begin = part.bytes * (task % pieces) / pieces;
    const std::size_t end = part.bytes * (task % pieces + 1) / pieces;
    std::memcpy(to + part.packed_offset + begin, lease.parts[task / pieces] + begin, end - begin);
  });
}

/// Sends experts to the device on the transfer queue, while the compute queue works on.
template <backend Backend>
class expert_uploader {
 public:
  expert_uploader(Backend& device, const expert_catalogue& catalogue, expert_cache& cache, std::byte* bounce)
      : device_(device),
        catalogue_(catalogue),
        cache_(cache),
        bounce_(bounce),
        bounce_bytes_(largest_expert(catalogue)) {}

  /// Neighbours in one layer cross as one copy, which may wait for `flush`.
  void send(expert_id id, expert_lease lease, std::byte* to) {
    const std::size_t bytes = catalogue_[id.layer].shape.packed_bytes();
    if (!lease.packed) return send_through_bounce(catalogue_[id.layer], lease, to);
    if (id.layer != run_.bank || run_.from + run_.bytes != lease.packed || run_.to + run_.bytes != to) {
      start_run();
      run_ = {id.layer, lease.packed, to, 0};
    }
    run_.bytes += bytes;
    if (lease.hold) open_.holds.push_back(std::move(lease.hold));
  }

  /// Sends an expert to the slot claimed for it. `collect` publishes it once it has landed.
  void fill(expert_id id, expert_lease lease, std::byte* slot) {
    open_.fills.push_back(id);
    send(id, std::move(lease), slot);
  }

  /// The point at which all that was sent will have landed.
  fence flush() {
    start_run();
    const fence landed = open_.landed = device_.mark(queue::transfer);
    flying_.push_back(std::exchange(open_, {}));
    return landed;
  }

  /// Finds out what has landed. It asks the driver, which takes a microsecond or two.
  void poll() {
    while (landed_ < flying_.size() && device_.reached(flying_[landed_].landed)) ++landed_;
  }

  /// How many flushes had not landed at the last `poll`.
  int under_way() const { return static_cast<int>(flying_.size() - landed_); }

  /// Publishes the fills that are known to have landed.
  void collect() {
    for (; landed_ > 0; --landed_, flying_.pop_front())
      for (const expert_id id : flying_.front().fills) cache_.publish(id);
  }

  void drain() {
    device_.wait(flush());
    poll();
    collect();
  }

 private:
  struct shipment {
    fence landed;
    std::vector<expert_id> fills;
    std::vector<std::shared_ptr<const void>> holds;
  };

  struct contiguous_run {
    int bank = -1;
    const std::byte* from = nullptr;
    std::byte* to = nullptr;
    std::size_t bytes = 0;
  };

  void start_run() {
    if (run_.bytes > 0) device_.copy(queue::transfer, run_.to, run_.from, run_.bytes);
    run_ = {};
  }

  void send_through_bounce(const expert_bank& bank, const expert_lease& lease, std::byte* to) {
    const int index = std::exchange(next_bounce_, (next_bounce_ + 1) % bounce_slots);
    std::byte* bounce = bounce_ + index * bounce_bytes_;
    device_.wait(bounce_free_[index]);
    pack_expert(device_, bank, lease, bounce);
    device_.copy(queue::transfer, to, bounce, bank.shape.packed_bytes());
    bounce_free_[index] = device_.mark(queue::transfer);
  }

  Backend& device_;
  const expert_catalogue& catalogue_;
  expert_cache& cache_;
  std::byte* bounce_;
  std::size_t bounce_bytes_;
  fence bounce_free_[bounce_slots];
  int next_bounce_ = 0;
  contiguous_run run_;
  shipment open_;
  std::deque<shipment> flying_;
  std::size_t landed_ = 0;  ///< Of those, from the front.
};

}  // namespace strata::detail
