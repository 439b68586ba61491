// Makes a grammar rule of a DFA, and counts its characters to enforce a length.

#include <algorithm>
#include <utility>

#include "character_dfa.hpp"
#include "strata/core/sizes.hpp"

namespace strata::detail {
namespace {

using distances = std::vector<std::uint32_t>;
constexpr std::uint32_t unreachable = ~std::uint32_t{0};

/// For each state, the fewest characters that lead to acceptance.
distances distances_to_end(const character_dfa& dfa) {
  std::vector<std::vector<std::uint32_t>> sources(dfa.accepts.size());
  distances found(dfa.accepts.size(), unreachable);
  std::vector<std::uint32_t> queue;
  for (std::uint32_t state = 0; state < found.size(); ++state) {
    for (std::size_t letter = 0; letter < dfa.letters.size(); ++letter)
      sources[dfa.next(state, letter)].push_back(state);
    if (!dfa.accepts[state]) continue;
    found[state] = 0;
    queue.push_back(state);
  }
  for (std::size_t at = 0; at < queue.size(); ++at) {
    for (const std::uint32_t source : sources[queue[at]]) {
      if (found[source] != unreachable) continue;
      found[source] = found[queue[at]] + 1;
      queue.push_back(source);
    }
  }
  return found;
}

/// A state packs the number of characters so far above the DFA's state. A letter is allowed only if the
/// string can still end at a permitted length.
class counted_dfa final : public computed_language {
 public:
  counted_dfa(std::shared_ptr<const character_dfa> dfa, count_range length)
      : dfa_(std::move(dfa)), length_(length), shortest_(distances_to_end(*dfa_)) {
    for (const std::uint32_t each : shortest_)
      if (each != unreachable) farthest_ = std::max<std::uint64_t>(farthest_, each);
    const std::size_t states = dfa_->accepts.size();
    for (std::size_t row = 0; row < length.min; ++row) {
      for (std::size_t state = 0; state < states; ++state) {
        std::uint32_t least = unreachable;
        for (std::size_t letter = 0; letter < dfa_->letters.size(); ++letter)
          least = std::min(least, shortest_[row * states + dfa_->next(state, letter)]);
        shortest_.push_back(least == unreachable ? least : least + 1);
      }
    }
  }

  bool can_end(std::size_t state, std::uint64_t count) const {
    const std::uint64_t lacking = length_.min - std::min(length_.min, count);
    const std::uint32_t more = shortest_[lacking * dfa_->accepts.size() + state];
    return more != unreachable && count + more <= length_.max;
  }

  std::optional<std::uint64_t> next(std::uint64_t state, std::size_t letter) const override {
    const std::size_t reached = dfa_->next(place_of(state), letter);
    std::uint64_t count = count_of(state) + 1;
    if (length_.max == grammar::unbounded) count = std::min(count, length_.min);
    return can_end(reached, count) ? std::optional(packed(reached, count)) : std::nullopt;
  }

  bool accepts(std::uint64_t state) const override {
    return dfa_->accepts[place_of(state)] && count_of(state) >= length_.min;
  }

  std::uint64_t equivalent_for(std::uint64_t state, std::size_t letters) const override {
    const std::uint64_t count = count_of(state);
    const bool is_far_from_limits = count > length_.min && length_.max - count > letters + farthest_;
    return is_far_from_limits ? packed(place_of(state), length_.min) : state;
  }

 private:
  static std::uint64_t packed(std::size_t place, std::uint64_t count) { return count << 32 | place; }
  static std::size_t place_of(std::uint64_t state) { return static_cast<std::uint32_t>(state); }
  static std::uint64_t count_of(std::uint64_t state) { return state >> 32; }

  std::shared_ptr<const character_dfa> dfa_;
  count_range length_;
  /// Row n has, for each state, the length of the shortest way to acceptance that has at least n characters.
  distances shortest_;
  std::uint64_t farthest_ = 0;  ///< The greatest length in row 0.
};

}  // namespace

std::optional<rule> rule_of_dfa(character_rules& characters, std::shared_ptr<const character_dfa> dfa,
                                count_range length) {
  if (length.min > length.max) return grammar::nothing;
  grammar& g = characters.target();
  constexpr std::size_t moves_per_step = 8;
  if (!g.spend_on_patterns(
          saturating_product(length.min + 1, dfa->accepts.size() + dfa->moves.size() / moves_per_step)))
    return std::nullopt;
  std::vector<rule> letters;
  letters.reserve(dfa->letters.size());
  for (const character_set& letter : dfa->letters) letters.push_back(characters.one_of(letter));
  const auto language = std::make_shared<counted_dfa>(std::move(dfa), length);
  return language->can_end(0, 0) ? g.computed(language, std::move(letters)) : grammar::nothing;
}

}  // namespace strata::detail
