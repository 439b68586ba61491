#pragma once

#include <atomic>

#include "strata/moe/offload/tiers.hpp"

namespace strata::detail {

/// Builds the list of a decode layer's misses that the GPU will run (its "plan"), in the layer's
/// `expert_mailbox`. Each entry has a cache slot and, unless the expert is already there, a pinned address
/// from which a kernel fetches it.
template <backend Backend>
class fetch_list {
 public:
  explicit fetch_list(expert_tiers<Backend>& tiers) : tiers_(tiers) {}

  /// Starts the list for a layer whose selected experts the GPU has just sent. The GPU is then done with the
  /// previous layer's list, so the leases that kept that list's experts in RAM are released.
  void open(int moe_layer, std::uint32_t ticket) {
    moe_layer_ = moe_layer;
    ticket_ = ticket;
    mailbox_ = tiers_.exchange.mailboxes + moe_layer;
    mailbox_->fetch_count = 0;
    leases_.clear();
    arriving_.clear();
    divided_ = nullptr;
    fetched_ = 0;
    is_sent_ = false;
    tiers_.uploader.collect();
  }

  /// Adds an expert whose prefetch has arrived since the step began or, if `may_wait`, is still in flight.
  /// Returns false if it was not added.
  bool add_prefetched(int expert, bool may_wait) {
    const expert_id id{moe_layer_, expert};
    if (!tiers_.cache.holds(id)) return false;
    if (tiers_.cache.find(id)) {
      add(expert, {});
      return true;
    }
    if (!may_wait || !tiers_.storage.ready(id)) return false;
    expert_lease lease = tiers_.storage.take(id, read_purpose::decode);
    if (!lease.packed) return false;
    arriving_.push_back(&add(expert, std::move(lease)));
    return true;
  }

  /// Claims a slot for a pinned expert, evicting none of `selections`, starts to copy it there, and adds it
  /// like a prefetch that is in flight. Returns false if it cannot.
  bool upload(int expert, std::span<const std::int32_t> selections) {
    const expert_id id{moe_layer_, expert};
    expert_lease lease = tiers_.storage.take(id, read_purpose::decode);
    std::byte* slot = lease.packed ? tiers_.cache.claim(id, selections) : nullptr;
    if (!slot) return false;
    tiers_.uploader.fill(id, lease, slot);
    tiers_.uploader.flush();
    arriving_.push_back(&add(expert, std::move(lease)));
    return true;
  }

  /// Claims a slot for an expert, evicting none of `selections`, and adds it for the GPU to fetch. Returns
  /// false if it cannot. An unpinned expert is added only if `may_pack`, because copying it to pinned memory
  /// costs the CPU about as much as running it.
  bool fetch(int expert, std::span<const std::int32_t> selections, bool may_pack) {
    const expert_id id{moe_layer_, expert};
    expert_lease lease = tiers_.storage.take(id, read_purpose::decode);
    if (!lease.packed && (!may_pack || fetched_ >= bounce_slots)) return false;
    if (!tiers_.cache.claim(id, selections)) return false;
    if (!lease.packed) {
      const layer_experts& source = tiers_.catalogue[moe_layer_];
      std::byte* bounce = tiers_.exchange.fetch_bounce + fetched_ * source.shape.packed_bytes();
      pack_experts(tiers_.device, source, {&lease, 1}, bounce);
      lease.packed = bounce;
    }
    add(expert, std::move(lease));
    tiers_.cache.publish(id);
    fetched_in_step_.push_back(id);
    ++fetched_;
    return true;
  }

  /// Adds a divided expert, whose part for the GPU is in flight to `room` until `landed`.
  void add_divided(int expert, expert_lease lease, std::byte* room, int host_rows, fence landed) {
    const std::byte* source = leases_.emplace_back(std::move(lease)).packed;
    divided_ = &(mailbox_->fetches[mailbox_->fetch_count++] = {source, room, expert, host_rows});
    divided_landed_ = landed;
  }

  void begin_step() { fetched_in_step_.clear(); }

  /// Removes this step's fetched experts from the cache. Call it after the GPU has timed out waiting for the
  /// host, since it may then have skipped those copies.
  void forget_fetched() {
    for (const expert_id id : fetched_in_step_) tiers_.cache.forget(id);
  }

  int fetched() const { return fetched_; }
  bool is_sent() const { return is_sent_; }

  /// Whether all the prefetches in the list have arrived. It clears the source address of each that has, so
  /// that the GPU does not fetch it again.
  bool has_landed() {
    if (arriving_.empty() && !divided_) return true;
    tiers_.uploader.poll();
    tiers_.uploader.collect();
    if (divided_ && tiers_.device.reached(divided_landed_))
      std::exchange(divided_, nullptr)->source = nullptr;
    std::erase_if(arriving_, [&](expert_fetch* one) {
      if (tiers_.cache.find({moe_layer_, one->expert})) one->source = nullptr;
      return !one->source;
    });
    return arriving_.empty() && !divided_;
  }

  /// Hands the list to the GPU. The GPU itself fetches any prefetched expert that has not arrived, so a step
  /// never waits for a copy that the driver has queued. That late copy is harmless: it writes the same bytes,
  /// and its slot cannot be evicted until it is done.
  void send() {
    std::atomic_ref(mailbox_->planned).store(ticket_, std::memory_order_release);
    is_sent_ = true;
  }

 private:
  expert_fetch& add(int expert, expert_lease lease) {
    const std::byte* source = leases_.emplace_back(std::move(lease)).packed;
    return mailbox_->fetches[mailbox_->fetch_count++] = {source, tiers_.cache.slot_of({moe_layer_, expert}),
                                                         expert};
  }

  expert_tiers<Backend>& tiers_;
  int moe_layer_ = 0;
  std::uint32_t ticket_ = 0;
  expert_mailbox* mailbox_ = nullptr;
  std::vector<expert_lease> leases_;
  std::vector<expert_fetch*> arriving_;
  expert_fetch* divided_ = nullptr;  ///< Set until its copy has arrived.
  fence divided_landed_;
  std::vector<expert_id> fetched_in_step_;
  int fetched_ = 0;
  bool is_sent_ = true;
};

}  // namespace strata::detail
