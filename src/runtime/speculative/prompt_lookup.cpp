#include "strata/runtime/speculative/prompt_lookup.hpp"

#include <algorithm>
#include <cstdint>
#include <utility>

namespace strata::detail {
namespace {

constexpr int hash_bits = 16;

std::size_t hash_of(std::span<const token_id> ending) {
  std::uint64_t hash = 0;
  for (const token_id token : ending) hash = (hash + token) * 0x9E3779B97F4A7C15;
  return hash >> (64 - hash_bits);
}

}  // namespace

repetition prompt_lookup::find(std::span<const token_id> text) {
  const auto length = static_cast<int>(text.size());
  latest_.resize(std::size_t{1} << hash_bits);
  for (auto position = static_cast<int>(earlier_.size()); position <= length; ++position)
    earlier_.push_back(std::exchange(latest_[hash_of(text.first(position).last(shortest_match))], position));

  repetition best;
  for (int end = earlier_[length]; end > 0 && best.matched < longest_match; end = earlier_[end]) {
    int matched = 0;
    while (matched < std::min(end, longest_match) && text[end - 1 - matched] == text[length - 1 - matched])
      ++matched;
    if (matched >= shortest_match && matched > best.matched) best = {matched, text.subspan(end)};
  }
  return best;
}

}  // namespace strata::detail
