#pragma once

#include <atomic>

#include "strata/moe/offload/tiers.hpp"

namespace strata::detail {

/// Writes a layer's plan for the device: where each miss that it is to run lies, or comes from.
template <backend Backend>
class fetch_list {
 public:
  explicit fetch_list(expert_tiers<Backend>& tiers) : tiers_(tiers) {}

  /// The device has posted this layer, so it has finished with the last.
  void open(int moe_layer, std::uint32_t ticket) {
    moe_layer_ = moe_layer;
    ticket_ = ticket;
    mailbox_ = tiers_.exchange.mailboxes + moe_layer;
    mailbox_->fetch_count = 0;
    leases_.clear();
    arriving_.clear();
    fetched_ = 0;
    is_sent_ = false;
    tiers_.uploader.collect();
  }

  /// Adds an expert that has landed since the step began or, if we `may_wait`, one that is on its way.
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

  /// Adds an expert for the device to copy, if it can cross and has a slot that `selections` can spare.
  /// Packing one into pinned memory costs the CPU about as much as running it, so that takes `may_pack`.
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

  void begin_step() { fetched_in_step_.clear(); }

  /// For a step in which the device gave up waiting, and so may not have made the copies that it was asked
  /// for.
  void forget_fetched() {
    for (const expert_id id : fetched_in_step_) tiers_.cache.forget(id);
  }

  int fetched() const { return fetched_; }
  bool is_sent() const { return is_sent_; }

  /// Whether all that was offered has landed.
  bool has_landed() {
    if (arriving_.empty()) return true;
    tiers_.uploader.poll();
    tiers_.uploader.collect();
    std::erase_if(arriving_, [&](expert_fetch* one) {
      if (tiers_.cache.find({moe_layer_, one->expert})) one->source = nullptr;
      return !one->source;
    });
    return arriving_.empty();
  }

  /// The device copies for itself what has not landed, so a step never depends on the driver's copies. Those
  /// write the same bytes, and keep their slots until they have.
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
  std::vector<expert_id> fetched_in_step_;
  int fetched_ = 0;
  bool is_sent_ = true;
};

}  // namespace strata::detail
