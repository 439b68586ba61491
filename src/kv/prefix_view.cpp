#include "prefix_view.hpp"

#include <algorithm>

namespace strata::detail {
namespace {

/// A tail is short if it is at most 1/8 of the snapshot: a GPU prefills that much in about the time that it
/// takes to restore the file.
constexpr int short_tail_divisor = 8;

using checkpoint_map = std::map<int, checkpoint>;

checkpoint_map::iterator least_useful(checkpoint_map& checkpoints) {
  if (checkpoints.size() <= 2) return checkpoints.begin();
  auto least = std::next(checkpoints.begin());
  if (checkpoints.size() <= essential_checkpoints) return least;
  const auto gap_without = [](auto point) { return std::next(point)->first - std::prev(point)->first; };
  const auto last_ones = std::prev(checkpoints.end(), essential_checkpoints - 1);
  for (auto point = least; point != last_ones; ++point)
    if (gap_without(point) < gap_without(least)) least = point;
  return least;
}

}  // namespace

int prefix_view::shared_with(std::span<const token_id> other) const {
  return static_cast<int>(std::ranges::mismatch(tokens, other).in1 - tokens.begin());
}

int prefix_view::resume_point(int limit) const {
  if (any_length) return std::max(limit, 0);
  const auto after = std::ranges::upper_bound(places, limit);
  return after == places.begin() ? 0 : *std::prev(after);
}

prefix_view prefix_view_of(const kv_snapshot& snapshot, bool any_length) {
  prefix_view result{.tokens = snapshot.tokens, .any_length = any_length};
  for (const auto& [place, point] : snapshot.checkpoints) result.places.push_back(place);
  return result;
}

bool best_match::consider(const prefix_view& candidate, std::span<const token_id> prompt) {
  const int common = candidate.shared_with(prompt);
  shared = std::max(shared, common);
  const int usable = candidate.resume_point(std::min(common, static_cast<int>(prompt.size()) - 1));
  if (usable <= length) return false;
  length = usable;
  return true;
}

added_value added_value_of(const prefix_view& older, const prefix_view& newer) {
  const int common = older.shared_with(newer.tokens), end = older.end();
  if (end <= common) return added_value::nothing;
  const bool only_its_last = older.any_length || older.resume_point(end - 1) <= common;
  return only_its_last && end - older.resume_point(common) <= end / short_tail_divisor
             ? added_value::last_reply
             : added_value::more;
}

int least_shared_to_replace(int end) { return end - end / short_tail_divisor; }

void thin_out(checkpoint_map& checkpoints, std::size_t most) {
  while (checkpoints.size() > most) checkpoints.erase(least_useful(checkpoints));
}

}  // namespace strata::detail
