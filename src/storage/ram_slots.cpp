#include "ram_slots.hpp"

#include <algorithm>
#include <cstring>
#include <future>
#include <utility>

#include "expert_reads.hpp"
#include "strata/core/error.hpp"
#include "strata/os/drive_probe.hpp"
#include "strata/storage/profile.hpp"

namespace strata::detail {
namespace {

/// An expert read for prefill evicts another only if its worth (its score for staying in RAM) is higher by
/// this factor.
constexpr float admission_margin = 1.5F;

/// The most recently filled 1/32 of a layer's slots are protected from eviction, because their experts have
/// not had time to build up a score for staying.
constexpr std::size_t slots_per_newcomer = 32;

/// Prefill does not evict an expert that decode used within the last `decode_memory * expert count` times
/// that decode took one of the layer's experts from RAM, which is on the order of a thousand tokens.
constexpr std::uint64_t decode_memory = 8;

constexpr int blocks_per_layer = 16;

/// How many slots each layer gets: the same number, as nearly as the budget allows.
std::vector<int> share_out(const expert_catalogue& catalogue, std::uint64_t budget) {
  std::vector<int> slots(catalogue.size());
  for (bool grew = true; std::exchange(grew, false);) {
    for (std::size_t layer = 0; layer < slots.size(); ++layer) {
      const expert_shape& shape = catalogue[layer].shape;
      if (slots[layer] == shape.count || shape.packed_bytes() > budget) continue;
      budget -= shape.packed_bytes();
      ++slots[layer];
      grew = true;
    }
  }
  return slots;
}

}  // namespace

ram_slots::ram_slots(const storage_context& context, tier_rule rule)
    : catalogue_(context.catalogue), rule_(rule), complete_(context.budget >= total_bytes(catalogue_)) {
  // The transit slots, the temporary buffers for experts that are read but not kept, are pinned first, since
  // the system may limit pinned memory.
  if (const std::size_t each = largest_expert(catalogue_); !complete_ && context.transit_slots > 0) {
    pinned_pages& memory =
        transit_memory_.emplace_back(pinned_pages{page_buffer(each * context.transit_slots)});
    memory.pinned = context.pin(memory.pages.data(), memory.pages.size());
    for (std::size_t at = 0; at < memory.pages.size(); at += each)
      transit_.push_back({memory.pages.data() + at, memory.pinned ? memory.pinned.get() + at : nullptr});
  }
  lay_out(context);
  fill(context);
}

void ram_slots::lay_out(const storage_context& context) {
  const std::vector<int> shares = share_out(catalogue_, context.budget);
  std::vector<std::vector<int>> initial_experts;
  for (std::size_t index = 0; index < shares.size(); ++index) {
    const int count = catalogue_[index].shape.count;
    const layer_state& layer = layers_.emplace_back(
        layer_state{.slots = std::vector<ram_slot>(shares[index]),
                    .slot_of = std::vector<ram_slot*>(count),
                    .worth = context.worth.empty() ? std::vector<float>(count) : context.worth[index]});
    std::ranges::stable_sort(initial_experts.emplace_back(worthiest(layer.worth, shares[index])),
                             std::greater{}, [&](int expert) { return layer.worth[expert]; });
  }
  for (int round = 0; round < blocks_per_layer; ++round) {
    for (int index = 0; index < std::ssize(shares); ++index) {
      const int first = shares[index] * round / blocks_per_layer;
      const int count = shares[index] * (round + 1) / blocks_per_layer - first;
      if (count > 0) add_block(index, first, std::span(initial_experts[index]).subspan(first, count));
    }
  }
}

void ram_slots::add_block(int layer, int first_slot, std::span<int> experts) {
  const std::size_t each = catalogue_[layer].shape.packed_bytes();
  layer_state& owner = layers_[layer];
  // Experts that are adjacent in memory go to the GPU in one copy, but a copy must not span two separately
  // pinned allocations (blocks). The extra byte keeps one block's last expert from being adjacent to the next
  // block's first.
  const block& added = blocks_.emplace_back(block{
      {page_buffer(each * experts.size() + 1)}, std::span(owner.slots).subspan(first_slot, experts.size())});
  std::ranges::sort(experts);
  for (std::size_t i = 0; i < experts.size(); ++i) {
    added.slots[i] = {added.memory.pages.data() + i * each, nullptr, {layer, experts[i]}};
    owner.slot_of[experts[i]] = &added.slots[i];
  }
}

bool ram_slots::pin(const storage_context& context, block& whole) {
  auto& [pages, pinned] = whole.memory;
  pinned = context.pin(pages.data(), pages.size());
  if (!pinned) return false;
  for (ram_slot& slot : whole.slots) slot.device = pinned.get() + (slot.host - pages.data());
  return true;
}

/// Loads the initial experts. All reads are queued at once to keep the disk busy. Meanwhile a second thread
/// pins each block as it completes, until the driver refuses one.
void ram_slots::fill(const storage_context& context) {
  if (blocks_.empty()) return;
  std::uint64_t total = 0;
  for (const block& each : blocks_) total += each.memory.pages.size();
  const std::vector<const file*> files = files_of(catalogue_);
  reader_settings settings = settings_for_loading(files, total, context.for_each);
  if (context.open_queue) settings.open_queue = context.open_queue;
  range_reader reader(files, std::move(settings));
  std::vector<std::size_t> missing(blocks_.size());
  for (std::size_t index = 0; index < blocks_.size(); ++index) {
    std::vector<byte_range> reads;
    for (const ram_slot& slot : blocks_[index].slots)
      missing[index] += add_reads(reads, catalogue_[slot.expert.layer], slot.expert.index, slot.host, index);
    reader.start(reads);
  }

  // If a read throws, the promises are destroyed before this future, which unblocks and ends the pinning
  // thread.
  std::future<void> pinning;
  std::vector<std::promise<void>> is_read(blocks_.size());
  std::vector<std::future<void>> arrivals;
  std::ranges::transform(is_read, std::back_inserter(arrivals), &std::promise<void>::get_future);
  pinning = std::async(std::launch::async, [&, arrived = std::move(arrivals)]() mutable {
    for (std::size_t index = 0; index < blocks_.size(); ++index) {
      arrived[index].get();
      if (!pin(context, blocks_[index])) return;
    }
  });
  std::uint64_t done = 0;
  for (std::size_t index = 0; index < blocks_.size(); ++index) {
    while (missing[index] > 0) {
      for (const finished_range& range : reader.collect(true)) {
        if (!range.problem.empty()) throw error(range.problem);
        missing[range.tag] -= range.bytes;
      }
    }
    is_read[index].set_value();
    if (context.progress)
      context.progress("Loading experts", done += blocks_[index].memory.pages.size(), total);
  }
  pinning.get();
}

void ram_slots::rank(int layer, std::span<const float> worth) {
  layers_[layer].worth.assign(worth.begin(), worth.end());
}

void ram_slots::open_batch(std::span<const expert_id> batch) {
  ++batch_;
  batch_layer_ = batch.front().layer;
  for (const expert_id id : batch)
    if (ram_slot* slot = find(id)) slot->batch = batch_;
}

bool ram_slots::is_busy(const ram_slot& slot) const {
  return slot.missing_bytes > 0 || slot.hold.use_count() > 1 || slot.batch == batch_;
}

ram_slot* ram_slots::own_slot_for(expert_id id, read_purpose why) {
  layer_state& layer = layers_[id.layer];
  const float offered = layer.worth[id.index];
  if (offered < 0) return nullptr;
  const auto worth_of = [&](const ram_slot& slot) {
    return slot.is_empty() ? 2 * kept_by_device : layer.worth[slot.expert.index];
  };
  const auto is_evictable = [&](const ram_slot& slot) {
    if (worth_of(slot) < 0) return true;
    const bool is_new =
        slot.arrival > 0 && layer.arrivals - slot.arrival < layer.slots.size() / slots_per_newcomer;
    if (rule_ == tier_rule::fixed || why == read_purpose::load || is_new) return false;
    const bool is_used_by_decode =
        slot.decode_use > 0 && layer.decode_uses - slot.decode_use < decode_memory * layer.worth.size();
    return why == read_purpose::decode || (!is_used_by_decode && admission_margin * worth_of(slot) < offered);
  };
  ram_slot* least = nullptr;
  for (ram_slot& slot : layer.slots) {
    const bool is_less =
        !least || std::pair(worth_of(slot), slot.arrival) < std::pair(worth_of(*least), least->arrival);
    if (is_less && is_evictable(slot) && !is_busy(slot)) least = &slot;
  }
  if (least) least->arrival = ++layer.arrivals;
  return least;
}

ram_slot* ram_slots::transit_slot_for(urgency how) {
  const auto is_spent = [&](const ram_slot& slot) {
    const int layer = slot.expert.layer;
    // Prefill prefetches one layer ahead. So the layer before the predicted one is running now, even if it
    // has not called `submit`.
    const bool is_current =
        layer == batch_layer_ || layer == predicted_layer_ || layer == predicted_layer_ - 1;
    return slot.is_empty() || slot.taken || !is_current;
  };
  ram_slot *oldest_spent = nullptr, *newest_prediction = nullptr;
  std::size_t spent = 0;
  for (ram_slot& slot : transit_) {
    if (is_busy(slot)) continue;
    if (is_spent(slot)) {
      ++spent;
      if (!oldest_spent || slot.arrival < oldest_spent->arrival) oldest_spent = &slot;
    } else if (!newest_prediction || slot.arrival > newest_prediction->arrival) {
      newest_prediction = &slot;
    }
  }
  if (how == urgency::prediction && spent <= transit_.size() / 4) return nullptr;
  ram_slot* found = oldest_spent;
  if (!found && how == urgency::awaited) found = newest_prediction;
  if (!found && how == urgency::awaited) {
    transit_memory_.push_back({page_buffer(largest_expert(catalogue_))});
    found = &transit_.emplace_back(ram_slot{transit_memory_.back().pages.data()});
  }
  if (found) found->arrival = ++transit_arrivals_;
  return found;
}

/// Copies an expert that prefill used from its transit slot (a temporary buffer) into one of its layer's
/// lasting slots, if it is clearly used more than the expert there. This happens only when the transit slot
/// is reused, by when prefill has finished with the evicted expert.
void ram_slots::promote_from_transit(ram_slot& passing) {
  const expert_id id = passing.expert;
  ram_slot* home = passing.taken ? own_slot_for(id, read_purpose::prompt) : nullptr;
  if (!home) return;
  std::memcpy(home->host, passing.host, catalogue_[id.layer].shape.packed_bytes());
  vacate(passing);
  assign(*home, id);
}

void ram_slots::assign(ram_slot& slot, expert_id id) {
  vacate(slot);
  slot.expert = id;
  layers_[id.layer].slot_of[id.index] = &slot;
}

ram_slot* ram_slots::claim(expert_id id, read_purpose why, urgency how) {
  const bool decodes = why == read_purpose::decode;
  ram_slot* slot = own_slot_for(id, decodes ? why : read_purpose::load);
  // An expert prefetched for decode may be needed only several tokens later. A transit slot (a temporary
  // buffer) would be reused by then, so such a prefetch gets none.
  if (!slot && !(decodes && how == urgency::prediction)) {
    slot = transit_slot_for(how);
    if (slot && !decodes) promote_from_transit(*slot);
  }
  if (!slot) return nullptr;
  assign(*slot, id);
  slot->batch = how == urgency::prediction ? 0 : batch_;
  return slot;
}

void ram_slots::vacate(ram_slot& slot) {
  if (!slot.is_empty()) layers_[slot.expert.layer].slot_of[slot.expert.index] = nullptr;
  // Resetting the slot releases its shared pointer `hold`, which also synchronises with the threads that
  // dropped their leases, before the slot is refilled.
  slot = {.host = slot.host, .device = slot.device, .arrival = slot.arrival};
}

expert_lease ram_slots::lease(ram_slot& slot, read_purpose why) {
  if (!complete_) {
    if (!slot.hold) slot.hold = std::make_shared<char>();
    slot.batch = 0;
    slot.taken = true;
    if (why == read_purpose::decode) slot.decode_use = ++layers_[slot.expert.layer].decode_uses;
  }
  const auto& [gate, up, down] = catalogue_[slot.expert.layer].parts;
  return {{slot.host + gate.packed_offset, slot.host + up.packed_offset, slot.host + down.packed_offset},
          slot.device,
          slot.hold};
}

}  // namespace strata::detail
