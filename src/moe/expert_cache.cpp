#include "strata/moe/expert_cache.hpp"

#include <algorithm>
#include <limits>
#include <utility>

#include "strata/storage/concept.hpp"

namespace strata::detail {
namespace {

/// An expert that no token has asked for must score over this many times as much as the expert it would
/// evict. Otherwise two rarely used experts would keep replacing each other.
constexpr float admission_margin = 1.2F;

/// An expert in the core (the slots whose experts have no copy in RAM) must be read from disk again if it is
/// evicted. So its replacement must have been selected `core_margin` times as often, plus
/// `core_margin_selections` more times.
constexpr float core_margin = 1.5F;
constexpr float core_margin_selections = 16;

std::size_t slot_bytes(const expert_catalogue& catalogue, int slot) {
  return catalogue[slot % catalogue.size()].shape.packed_bytes();
}

/// Replaces NaNs and negative scores by zero, and caps large ones. A score must stay finite even when
/// multiplied by `admission_margin`, or its expert could never be evicted.
void clamp_scores(std::span<float> scores) {
  constexpr float highest_score = std::numeric_limits<float>::max() / 2;
  for (float& score : scores) score = score > 0 ? std::min(score, highest_score) : 0;
}

}  // namespace

std::size_t expert_cache::bytes_for(const expert_catalogue& catalogue, int slots) {
  std::size_t bytes = 0;
  for (int slot = 0; slot < slots; ++slot) bytes += slot_bytes(catalogue, slot);
  return bytes;
}

int expert_cache::slots_within(const expert_catalogue& catalogue, std::size_t bytes) {
  const int most = catalogue.empty() ? 0 : static_cast<int>(catalogue.size()) * catalogue.front().shape.count;
  int slots = 0;
  for (; slots < most && slot_bytes(catalogue, slots) <= bytes; ++slots)
    bytes -= slot_bytes(catalogue, slots);
  return slots;
}

expert_cache::expert_cache(const expert_catalogue& catalogue, int slots, std::byte* base,
                           const std::byte** table, const any_eviction_policy& eviction)
    : has_slots_(slots > 0) {
  for (const layer_experts& moe_layer : catalogue) {
    const int count = moe_layer.shape.count;
    moe_layers_.push_back(
        {moe_layer.shape.packed_bytes(), table, expert_usage(count), std::vector<int>(count, -1), {}});
    table += count;
    moe_layers_.back().policy = eviction;
    moe_layers_.back().run_policy({.layer = static_cast<int>(moe_layers_.size()) - 1});
  }
  std::byte* end = base;
  for (int index = 0; index < slots; ++index) {
    moe_layers_[index % moe_layers_.size()].slots.push_back({end});
    end += slot_bytes(catalogue, index);
  }
  confine(base, end);
}

void expert_cache::layer_slots::run_policy(const routed_tokens& tokens) {
  if (!policy) return;
  policy_scores.resize(slot_of.size());
  try {
    policy(tokens, policy_scores);
  } catch (...) {
    clamp_scores(policy_scores);  // Later requests use whatever the policy wrote before it threw.
    throw;
  }
  clamp_scores(policy_scores);
}

void expert_cache::observe(const routed_tokens& tokens) {
  layer_slots& layer = moe_layers_[tokens.layer];
  layer.usage.observe(tokens.experts, tokens.top_k, tokens.logits);
  layer.run_policy(tokens);
}

void expert_cache::layer_slots::evict(int index) {
  const int expert = std::exchange(slots[index].expert, -1);
  if (expert < 0) return;
  table[expert] = nullptr;
  slot_of[expert] = -1;
  if (!slots[index].is_core) empty.push_back(index);
}

int expert_cache::layer_slots::victim(std::span<const std::int32_t> in_use) const {
  const std::span<const float> score = scores();
  int found = -1;
  float least = std::numeric_limits<float>::infinity();
  for (int index = 0; index < static_cast<int>(slots.size()); ++index) {
    const int expert = slots[index].expert;
    if (expert < 0 || score[expert] >= least || slots[index].is_core) continue;
    const bool arriving = table[expert] == nullptr;
    if (arriving || std::ranges::find(in_use, expert) != in_use.end()) continue;
    found = index;
    least = score[expert];
  }
  return found;
}

void expert_cache::keep_empty(int moe_layer, int count, std::span<const std::int32_t> in_use) {
  while (empty_slots(moe_layer) < count) {
    const int index = moe_layers_[moe_layer].victim(in_use);
    if (index < 0) return;
    moe_layers_[moe_layer].evict(index);
  }
}

std::byte* expert_cache::claim(expert_id id, std::span<const std::int32_t> in_use) {
  keep_empty(id.layer, 1, in_use);
  layer_slots& moe_layer = moe_layers_[id.layer];
  if (moe_layer.empty.empty()) return nullptr;
  const int index = moe_layer.empty.back();
  moe_layer.empty.pop_back();
  return moe_layer.assign(index, id.index);
}

std::byte* expert_cache::layer_slots::assign(int index, int expert) {
  slots[index].expert = expert;
  slot_of[expert] = index;
  return slots[index].address;
}

void expert_cache::publish(expert_id id) {
  layer_slots& moe_layer = moe_layers_[id.layer];
  slot& place = moe_layer.slots[moe_layer.slot_of[id.index]];
  moe_layer.table[id.index] = place.address;
  place.step = step_;
}

void expert_cache::set_core(const std::byte* begin, int count, int moe_layers) {
  for (layer_slots& moe_layer : std::span(moe_layers_).first(moe_layers)) {
    const auto joins = [&](int index) {
      if (moe_layer.slots[index].address < begin || std::ssize(moe_layer.core) == count) return false;
      moe_layer.core.push_back(index);
      return moe_layer.slots[index].is_core = true;
    };
    moe_layer.usable -= static_cast<int>(std::erase_if(moe_layer.empty, joins));
  }
}

int expert_cache::layer_slots::core_victim() const {
  int found = -1;
  for (const int index : core) {
    const int expert = slots[index].expert;
    if (expert < 0) return index;
    const bool arriving = table[expert] == nullptr;
    if (!arriving && (found < 0 || usage.frequency(expert) < usage.frequency(slots[found].expert)))
      found = index;
  }
  return found;
}

float expert_cache::core_admission(int moe_layer) const {
  const layer_slots& layer = moe_layers_[moe_layer];
  const int index = layer.core_victim();
  if (index < 0) return std::numeric_limits<float>::infinity();
  const int expert = layer.slots[index].expert;
  return expert < 0 ? -1
                    : core_margin * layer.usage.frequency(expert) +
                          core_margin_selections / (1 + layer.usage.tokens());
}

std::byte* expert_cache::claim_core(expert_id id) {
  layer_slots& moe_layer = moe_layers_[id.layer];
  if (holds(id)) moe_layer.evict(moe_layer.slot_of[id.index]);
  const int index = moe_layer.core_victim();
  moe_layer.evict(index);
  return moe_layer.assign(index, id.index);
}

float expert_cache::admission_score(int moe_layer) const {
  return admission_margin * lowest_score(moe_layer);
}

float expert_cache::lowest_score(int moe_layer) const {
  const layer_slots& layer = moe_layers_[moe_layer];
  const int index = layer.victim({});
  return index < 0 ? 0 : layer.scores()[layer.slots[index].expert];
}

std::vector<float> expert_cache::worth_in_ram(int moe_layer) const {
  std::vector<float> worth(moe_layers_[moe_layer].slot_of.size());
  for (int expert = 0; expert < std::ssize(worth); ++expert)
    worth[expert] = in_core({moe_layer, expert}) ? kept_by_device : usage(moe_layer).worth(expert);
  return worth;
}

void expert_cache::confine(const std::byte* begin, const std::byte* end) {
  for (layer_slots& moe_layer : moe_layers_) {
    std::vector<int> empty;
    moe_layer.usable = 0;
    moe_layer.core.clear();
    for (int index = 0; index < static_cast<int>(moe_layer.slots.size()); ++index) {
      const slot& place = moe_layer.slots[index];
      if (place.address < begin || place.address + moe_layer.slot_bytes > end) {
        moe_layer.evict(index);
      } else if (place.is_core) {
        moe_layer.core.push_back(index);
      } else {
        ++moe_layer.usable;
        if (place.expert < 0) empty.push_back(index);
      }
    }
    moe_layer.empty = std::move(empty);
  }
}

void expert_cache::forget(expert_id id) {
  if (holds(id)) moe_layers_[id.layer].evict(moe_layers_[id.layer].slot_of[id.index]);
}

void expert_cache::clear() {
  for (layer_slots& moe_layer : moe_layers_)
    for (int index = 0; index < static_cast<int>(moe_layer.slots.size()); ++index) moe_layer.evict(index);
}

any_eviction_policy with_first_layer(any_eviction_policy policy, int first) {
  if (!policy) return {};
  return [inner = std::move(policy), first](routed_tokens tokens, std::span<float> scores) {
    tokens.layer += first;
    inner(tokens, scores);
  };
}

}  // namespace strata::detail
