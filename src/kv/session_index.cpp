#include "session_index.hpp"

#include <algorithm>
#include <tuple>

namespace strata::detail {
namespace {

void count(session_index::usage& sum, const session_entry& held, int change) {
  sum.files += change;
  if (held.unnamed) sum.unnamed_files += change;
  sum.bytes = change > 0 ? sum.bytes + held.bytes : sum.bytes - held.bytes;
}

}  // namespace

bool session_index::token_order::operator()(const shared_entry& a, const shared_entry& b) const {
  if (!a->owner.shares_with(b->owner))
    return std::tie(a->owner.key, a->owner.salt) < std::tie(b->owner.key, b->owner.salt);
  return std::ranges::lexicographical_compare(a->view.tokens, b->view.tokens);
}

void session_index::insert(const shared_entry& added, time used) {
  erase(added->path);
  group& alike = by_format_[added->format];
  const prefix_view& view = added->view;
  alike.least_place = std::min(alike.least_place, view.places.empty() ? 0 : view.places.front());
  alike.least_end = std::min(alike.least_end, view.end());
  for (usage* sum : {&total_, &alike.total}) count(*sum, *added, 1);
  by_name_.emplace(added->path.filename().native(),
                   record{alike.files.insert(added), by_use_.emplace(used, added)});
}

void session_index::erase(const std::filesystem::path& path) {
  const auto node = by_name_.extract(path.filename().native());
  if (!node) return;
  const shared_entry held = *node.mapped().by_tokens;
  group& alike = by_format_.at(held->format);
  for (usage* sum : {&total_, &alike.total}) count(*sum, *held, -1);
  alike.files.erase(node.mapped().by_tokens);
  by_use_.erase(node.mapped().by_use);
}

bool session_index::touch(const std::filesystem::path& path, time used) {
  const auto found = by_name_.find(path.filename().native());
  if (found == by_name_.end() || used <= found->second.by_use->first) return false;
  record& places = found->second;
  by_use_.erase(places.by_use);
  places.by_use = by_use_.emplace(used, *places.by_tokens);
  return true;
}

session_index::usage session_index::total(const snapshot_format& format) const {
  const auto found = by_format_.find(format);
  return found == by_format_.end() ? usage{} : found->second.total;
}

std::vector<shared_entry> session_index::select(const std::function<bool(const session_entry&)>& test) const {
  std::vector<shared_entry> chosen;
  for (const auto& [used, held] : by_use_)
    if (test(*held)) chosen.push_back(held);
  return chosen;
}

shared_entry session_index::longest_unused(bool only_unnamed) const {
  for (const auto& [used, held] : by_use_)
    if (held->unnamed || !only_unnamed) return held;
  return nullptr;
}

void session_index::walk(const group& among, std::span<const token_id> tokens,
                         const conversation_owner& owner,
                         const std::function<bool(const shared_entry&, int)>& visit) {
  const auto goes_on = [&](const shared_entry& held) {
    return owner.shares_with(held->owner) && visit(held, held->view.shared_with(tokens));
  };
  const auto middle = among.files.lower_bound(
      std::make_shared<session_entry>(session_entry{.owner = owner, .view = {.tokens = tokens}}));
  for (auto next = middle; next != among.files.end() && goes_on(*next);) ++next;
  for (auto next = middle; next != among.files.begin() && goes_on(*std::prev(next));) --next;
}

shared_entry session_index::find(std::span<const token_id> prompt, const snapshot_format& format,
                                 const conversation_owner& owner, best_match& best) const {
  const auto alike = by_format_.find(format);
  if (alike == by_format_.end()) return nullptr;
  shared_entry found;
  walk(alike->second, prompt, owner, [&](const shared_entry& held, int shared) {
    if (best.consider(held->view, prompt)) found = held;
    return shared > best.length && shared >= alike->second.least_place;
  });
  return found;
}

std::vector<shared_entry> session_index::related_files(const prefix_view& newer,
                                                       const snapshot_format& format,
                                                       const conversation_owner& owner) const {
  const auto alike = by_format_.find(format);
  if (alike == by_format_.end()) return {};
  const int least = std::min(newer.end(), least_shared_to_replace(alike->second.least_end));
  std::vector<shared_entry> found;
  walk(alike->second, newer.tokens, owner, [&](const shared_entry& held, int shared) {
    if (shared >= least) found.push_back(held);
    return shared >= least;
  });
  return found;
}

}  // namespace strata::detail
