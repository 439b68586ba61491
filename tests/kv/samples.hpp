#pragma once

// Snapshots of a made-up model, in which every byte is a function of the tokens before it.

#include <doctest/doctest.h>

#include <algorithm>
#include <numeric>
#include <span>
#include <utility>

#include "strata/kv/snapshot.hpp"

namespace strata::test {

using token_list = std::vector<token_id>;
using shared_snapshot = std::shared_ptr<const detail::kv_snapshot>;

inline detail::snapshot_format small_format() {
  return {.model = "a model",
          .layout = "a layout",
          .vocabulary = 1000,
          .page_positions = 4,
          .page_bytes = 100,
          .state_bytes = 1000};
}

/// `start`, then `count` ids that rise from `first`.
inline token_list run_of(token_id first, int count, token_list start = {}) {
  for (int i = 0; i < count; ++i) start.push_back(first + i);
  return start;
}

inline detail::blob blob_after(std::span<const token_id> tokens, std::size_t bytes) {
  auto made = std::make_shared<detail::page_buffer>(bytes);
  std::uint32_t state = std::accumulate(tokens.begin(), tokens.end(), std::uint32_t{1},
                                        [](std::uint32_t sum, token_id id) { return sum * 31 + id; });
  for (std::byte& out : made->bytes()) out = static_cast<std::byte>((state = state * 1664525 + 1) >> 24);
  return made;
}

/// The snapshot that an engine would make after `tokens`, with checkpoints at `places`. It shares the full
/// pages of `before`, the snapshot that it resumed from.
inline shared_snapshot snapshot_after(const token_list& tokens, const std::vector<int>& places,
                                      const detail::snapshot_format& format = small_format(),
                                      const shared_snapshot& before = nullptr) {
  auto made = std::make_shared<detail::kv_snapshot>(detail::kv_snapshot{.tokens = tokens, .usage = {1, 2}});
  const std::size_t common = before ? std::ranges::mismatch(tokens, before->tokens).in1 - tokens.begin() : 0;
  const std::size_t step = format.page_positions;
  for (std::size_t end = step; end < tokens.size() + step; end += step)
    made->pages.push_back(
        end <= common ? before->pages[made->pages.size()]
                      : blob_after(std::span(tokens).first(std::min(end, tokens.size())), format.page_bytes));
  for (const int place : places)
    made->checkpoints[place] =
        std::cmp_less_equal(place, common) && before->checkpoints.contains(place)
            ? before->checkpoints.at(place)
            : detail::checkpoint{blob_after(std::span(tokens).first(place), format.state_bytes), place / 2};
  return made;
}

inline bool same_bytes(const detail::blob& a, const detail::blob& b) {
  return std::ranges::equal(a->bytes(), b->bytes());
}

inline std::vector<int> places_of(const detail::kv_snapshot& whole) {
  std::vector<int> places;
  places.reserve(whole.checkpoints.size());
  for (const auto& [place, point] : whole.checkpoints) places.push_back(place);
  return places;
}

inline bool same(const detail::kv_snapshot& a, const detail::kv_snapshot& b) {
  const auto same_point = [](const auto& x, const auto& y) {
    return x.first == y.first && x.second.applied == y.second.applied &&
           same_bytes(x.second.state, y.second.state);
  };
  return a.tokens == b.tokens && a.usage == b.usage && std::ranges::equal(a.pages, b.pages, same_bytes) &&
         std::ranges::equal(a.checkpoints, b.checkpoints, same_point);
}

}  // namespace strata::test
