#include "strata/experts/cache.hpp"

#include <algorithm>
#include <limits>

namespace strata::detail {
namespace {

/// A copy ahead of need must promise this much more than it puts out, or two cold experts would trade places
/// for ever.
constexpr float admission_margin = 1.2F;

std::size_t slot_bytes(const expert_catalogue& catalogue, int slot) {
  return catalogue[slot % catalogue.size()].shape.packed_bytes();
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
                           const std::byte** table)
    : has_slots_(slots > 0) {
  for (const expert_bank& bank : catalogue) {
    const int count = bank.shape.count;
    banks_.push_back({bank.shape.packed_bytes(), table, expert_heat(count), std::vector<int>(count, -1), {}});
    table += count;
  }
  for (int index = 0; index < slots; ++index) {
    banks_[index % banks_.size()].slots.push_back({base});
    base += slot_bytes(catalogue, index);
  }
}

void expert_cache::bank_books::evict(slot& place) {
  if (place.expert < 0) return;
  table[place.expert] = nullptr;
  slot_of[place.expert] = -1;
  place.expert = -1;
}

int expert_cache::bank_books::victim(std::span<const std::int32_t> in_use) const {
  int coldest = -1;
  float least = std::numeric_limits<float>::infinity();
  for (int index = 0; index < static_cast<int>(slots.size()); ++index) {
    const slot& place = slots[index];
    if (place.lent) continue;
    if (place.expert < 0) return index;
    if (heat[place.expert] >= least) continue;
    const bool arriving = table[place.expert] == nullptr;
    if (arriving || std::ranges::find(in_use, place.expert) != in_use.end()) continue;
    coldest = index;
    least = heat[place.expert];
  }
  return coldest;
}

int expert_cache::empty_slots(int bank) const {
  return static_cast<int>(std::ranges::count_if(
      banks_[bank].slots, [](const slot& place) { return !place.lent && place.expert < 0; }));
}

std::byte* expert_cache::claim(expert_id id, std::span<const std::int32_t> in_use) {
  bank_books& bank = banks_[id.layer];
  const int index = bank.victim(in_use);
  if (index < 0) return nullptr;
  slot& place = bank.slots[index];
  bank.evict(place);
  place.expert = id.index;
  bank.slot_of[id.index] = index;
  return place.address;
}

void expert_cache::publish(expert_id id) {
  bank_books& bank = banks_[id.layer];
  bank.table[id.index] = bank.slots[bank.slot_of[id.index]].address;
}

bool expert_cache::deserves_slot(expert_id id, std::span<const std::int32_t> in_use) const {
  const bank_books& bank = banks_[id.layer];
  const int index = bank.victim(in_use);
  if (index < 0) return false;
  const int other = bank.slots[index].expert;
  return other < 0 || bank.heat[id.index] > admission_margin * bank.heat[other];
}

std::optional<expert_id> expert_cache::hottest_absent(int bank) const {
  const bank_books& books = banks_[bank];
  std::optional<expert_id> hottest;
  float most = -1;
  for (int expert = 0; expert < static_cast<int>(books.slot_of.size()); ++expert) {
    if (books.heat[expert] <= most || books.slot_of[expert] >= 0) continue;
    hottest = {bank, expert};
    most = books.heat[expert];
  }
  return hottest;
}

void expert_cache::confine(const std::byte* begin, const std::byte* end) {
  for (bank_books& bank : banks_) {
    for (slot& place : bank.slots) {
      place.lent = place.address < begin || place.address + bank.slot_bytes > end;
      if (place.lent) bank.evict(place);
    }
  }
}

void expert_cache::clear() {
  for (bank_books& bank : banks_)
    for (slot& place : bank.slots) bank.evict(place);
}

}  // namespace strata::detail
