#include "ram_snapshots.hpp"

#include <algorithm>

namespace strata::detail {

void ram_snapshots::insert(position before, shared_conversation whole) {
  outline shape = outline_of(*whole, any_length_);
  const auto added = entries_.insert(before, {std::move(whole), std::move(shape)});
  tally_.add(*added->whole);
}

ram_snapshots::position ram_snapshots::erase(position where) {
  tally_.remove(*where->whole);
  return entries_.erase(where);
}

shared_conversation ram_snapshots::find(std::span<const token_id> prompt, const conversation_owner& owner,
                                        offer& best) {
  auto found = entries_.end();
  for (auto next = entries_.end(); next != entries_.begin();) {
    --next;
    if (owner.shares_with(next->whole->owner) && best.consider(next->shape, prompt)) found = next;
  }
  if (found == entries_.end()) return nullptr;
  entries_.splice(entries_.end(), entries_, found);
  return found->whole;
}

shared_conversation ram_snapshots::absorb_into(shared_conversation newer) {
  const outline shape = outline_of(*newer, any_length_);
  std::map<int, checkpoint> checkpoints = newer->checkpoints;
  for (auto older = entries_.begin(); older != entries_.end();) {
    const surplus added =
        newer->owner.can_replace(older->whole->owner) ? surplus_of(older->shape, shape) : surplus::more;
    older->spare = older->spare || added == surplus::last_reply;
    if (added == surplus::more) {
      ++older;
      continue;
    }
    const auto& theirs = older->whole->checkpoints;
    checkpoints.insert(theirs.begin(), theirs.upper_bound(older->shape.shared_with(shape.tokens)));
    older = added == surplus::nothing ? erase(older) : std::next(older);
  }
  if (checkpoints.size() == newer->checkpoints.size()) return newer;
  auto merged = std::make_shared<kv_snapshot>(*newer);
  merged->checkpoints = std::move(checkpoints);
  return merged;
}

void ram_snapshots::add(shared_conversation newest) { insert(entries_.end(), std::move(newest)); }

bool ram_snapshots::erase_labelled(std::uint64_t label) {
  const int before = count();
  for (auto held = entries_.begin(); held != entries_.end();)
    held = held->whole->owner.has(label) ? erase(held) : std::next(held);
  return count() < before;
}

shared_conversation ram_snapshots::shed() {
  if (const auto spare = std::ranges::find(entries_, true, &entry::spare); spare != entries_.end()) {
    erase(spare);
    return nullptr;
  }
  const auto thick = std::ranges::find_if(
      entries_, [](const entry& held) { return held.shape.places.size() > core_checkpoints; });
  if (thick != entries_.end()) {
    auto thinner = std::make_shared<kv_snapshot>(*thick->whole);
    thin_out(thinner->checkpoints, thinner->checkpoints.size() - 1);
    insert(thick, std::move(thinner));
    erase(thick);
    return nullptr;
  }
  shared_conversation oldest = entries_.front().whole;
  erase(entries_.begin());
  return oldest;
}

std::vector<shared_conversation> ram_snapshots::take_all() {
  std::vector<shared_conversation> worthy;
  for (auto held = entries_.begin(); held != entries_.end(); held = erase(held))
    if (!held->spare) worthy.push_back(held->whole);
  return worthy;
}

}  // namespace strata::detail
