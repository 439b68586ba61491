#include "ram_snapshots.hpp"

#include <algorithm>

namespace strata::detail {

added_value ram_snapshots::entry::added_to(const kv_snapshot& newer) const {
  return newer.owner.can_replace(snapshot->owner) ? added_value_of(view, {.tokens = newer.tokens})
                                                  : added_value::more;
}

void ram_snapshots::insert(position before, shared_snapshot snapshot) {
  prefix_view view = prefix_view_of(*snapshot, any_length_);
  const auto added = entries_.insert(before, {std::move(snapshot), std::move(view)});
  ram_usage_.add(*added->snapshot);
}

ram_snapshots::position ram_snapshots::erase(position where) {
  ram_usage_.remove(*where->snapshot);
  return entries_.erase(where);
}

shared_snapshot ram_snapshots::find(std::span<const token_id> prompt, const conversation_owner& owner,
                                    best_match& best) {
  auto found = entries_.end();
  for (auto next = entries_.end(); next != entries_.begin();) {
    --next;
    if (owner.shares_with(next->snapshot->owner) && best.consider(next->view, prompt)) found = next;
  }
  if (found == entries_.end()) return nullptr;
  entries_.splice(entries_.end(), entries_, found);
  return found->snapshot;
}

shared_snapshot ram_snapshots::absorb_into(shared_snapshot newer) {
  const prefix_view view = prefix_view_of(*newer, any_length_);
  std::map<int, checkpoint> checkpoints = newer->checkpoints;
  for (auto older = entries_.begin(); older != entries_.end();) {
    const added_value added = older->added_to(*newer);
    older->is_redundant = older->is_redundant || added == added_value::last_reply;
    if (added == added_value::more) {
      ++older;
      continue;
    }
    const auto& theirs = older->snapshot->checkpoints;
    checkpoints.insert(theirs.begin(), theirs.upper_bound(older->view.shared_with(view.tokens)));
    older = added == added_value::nothing ? erase(older) : std::next(older);
  }
  if (checkpoints.size() == newer->checkpoints.size()) return newer;
  auto merged = std::make_shared<kv_snapshot>(*newer);
  merged->checkpoints = std::move(checkpoints);
  return merged;
}

void ram_snapshots::add(shared_snapshot newest) { insert(entries_.end(), std::move(newest)); }

bool ram_snapshots::erase_if(const std::function<bool(const entry&)>& goes) {
  const int before = count();
  for (auto held = entries_.begin(); held != entries_.end();)
    held = goes(*held) ? erase(held) : std::next(held);
  return count() < before;
}

bool ram_snapshots::erase_labelled(std::uint64_t label) {
  return erase_if([&](const entry& held) { return held.snapshot->owner.has(label); });
}

bool ram_snapshots::erase_earlier_turns(const kv_snapshot& newer) {
  return erase_if([&](const entry& held) { return held.added_to(newer) != added_value::more; });
}

bool ram_snapshots::has_only_turn_of(const kv_snapshot& newer) const {
  return count() == 1 && entries_.front().view.places.size() <= essential_checkpoints &&
         entries_.front().added_to(newer) != added_value::more;
}

shared_snapshot ram_snapshots::evict_one() {
  if (const auto is_redundant = std::ranges::find(entries_, true, &entry::is_redundant);
      is_redundant != entries_.end()) {
    erase(is_redundant);
    return nullptr;
  }
  const auto thick = std::ranges::find_if(
      entries_, [](const entry& held) { return held.view.places.size() > essential_checkpoints; });
  if (thick != entries_.end()) {
    auto thinner = std::make_shared<kv_snapshot>(*thick->snapshot);
    thin_out(thinner->checkpoints, thinner->checkpoints.size() - 1);
    insert(thick, std::move(thinner));
    erase(thick);
    return nullptr;
  }
  shared_snapshot oldest = entries_.front().snapshot;
  erase(entries_.begin());
  return oldest;
}

std::vector<shared_snapshot> ram_snapshots::take_all() {
  std::vector<shared_snapshot> worthy;
  for (auto held = entries_.begin(); held != entries_.end(); held = erase(held))
    if (!held->is_redundant) worthy.push_back(held->snapshot);
  return worthy;
}

}  // namespace strata::detail
