#include "character_dfa.hpp"

#include <algorithm>
#include <exception>
#include <map>
#include <set>
#include <tuple>
#include <utility>

namespace strata::detail {
namespace {

struct too_complex : std::exception {};

/// Builds a DFA by taking derivatives: a state is a condition on the rest of the string, and a letter turns
/// it into the condition on what follows that letter.
class dfa_builder {
 public:
  explicit dfa_builder(character_rules& characters) : characters_(characters), g_(characters.target()) {}

  character_dfa build(const std::vector<rule>& rules) && {
    find_letters(rules);
    std::vector<condition> failures;
    failures.reserve(rules.size());
    for (const rule each : rules) failures.push_back(~place(each, 0, end));
    // The start is not among `known`, because only there does `^` match.
    std::vector<condition> states = {expanded(~any_of(failures), true)};
    std::map<condition, std::int32_t> known;
    for (std::size_t state = 0; state < states.size(); ++state) {
      dfa_.accepts.push_back(admits_end(states[state]));
      for (std::size_t letter = 0; letter < dfa_.letters.size(); ++letter) {
        const condition reached = after(states[state], letter);
        if (!known.contains(reached)) {
          const auto [found, is_new] = known.try_emplace(expanded(reached, false), states.size());
          if (is_new) states.push_back(found->first);
          known[reached] = found->second;
        }
        dfa_.moves.push_back(known[reached]);
      }
    }
    return std::move(dfa_);
  }

 private:
  /// An index into `nodes_`, or its bitwise complement for the opposite condition.
  using condition = std::int32_t;
  static constexpr condition never = 0, always = ~never;
  static constexpr condition end = 1;  ///< No character is left.
  static constexpr int max_depth = 256;

  /// Either a choice among `options`, or a place in a rule: `done` parts of `what` are matched, and the text
  /// after it must meet `rest`.
  struct node {
    std::vector<condition> options;
    rule what = grammar::nothing;
    std::uint64_t done = 0;
    condition rest = never;

    friend auto operator<=>(const node&, const node&) = default;
  };

  void spend(std::size_t steps) {
    if (!g_.spend_on_patterns(steps)) throw too_complex();
  }

  /// Groups the characters by which of the character rules within `pending` match them.
  void find_letters(std::vector<rule> pending) {
    pending.push_back(characters_.any());
    std::set<rule> seen;
    std::map<std::int32_t, std::vector<rule>> edges;  // The rules whose ranges start or end there.
    while (!pending.empty()) {
      const rule each = pending.back();
      pending.pop_back();
      spend(4);
      if (!seen.insert(each).second) continue;
      const character_set* set = characters_.characters_of(each);
      if (set == nullptr) {
        pending.insert(pending.end(), g_[each].parts.begin(), g_[each].parts.end());
        continue;
      }
      spend(8 * set->size());
      for (const auto& [first, last] : *set) {
        edges[first].push_back(each);
        edges[last + 1].push_back(each);
      }
    }
    std::map<std::set<rule>, character_set> groups;
    std::set<rule> matching;
    for (auto edge = edges.begin(); std::next(edge) != edges.end(); ++edge) {
      for (const rule each : edge->second)
        if (matching.erase(each) == 0) matching.insert(each);
      spend(16 * matching.size());
      if (!matching.empty()) groups[matching].emplace_back(edge->first, std::next(edge)->first - 1);
    }
    for (auto& [rules_that_match, set] : groups) {
      matchers_.push_back(rules_that_match);
      dfa_.letters.push_back(std::move(set));
    }
  }

  condition condition_of(node made) {
    const auto [found, is_new] = numbers_.try_emplace(std::move(made), nodes_.size());
    if (is_new) nodes_.push_back(&found->first);
    spend(is_new ? 32 : 4);
    return found->second;
  }

  condition place(rule what, std::uint64_t done, condition rest) {
    return condition_of({{}, what, done, rest});
  }

  condition any_of(const std::vector<condition>& given) {
    std::vector<condition> options;
    for (const condition each : given) {
      if (each == always) return always;
      if (each > end && !nodes_[each]->options.empty()) {
        options.insert(options.end(), nodes_[each]->options.begin(), nodes_[each]->options.end());
      } else if (each != never) {
        options.push_back(each);
      }
    }
    spend(options.size());
    std::ranges::sort(options);
    options.erase(std::unique(options.begin(), options.end()), options.end());
    if (options.size() <= 1) return options.empty() ? never : options.front();
    return condition_of({std::move(options)});
  }

  /// The epsilon closure: returns an equal condition whose places are all about to read a character.
  condition expanded(condition whole, bool at_start, int depth = 0) {
    if (depth > max_depth) throw too_complex();
    std::vector<condition> pending = {whole}, found;
    for (std::set<condition> seen; !pending.empty();) {
      const condition at = pending.back();
      pending.pop_back();
      spend(2);
      if (at == never || !seen.insert(at).second) continue;
      if (at < 0) {
        found.push_back(~expanded(~at, at_start, depth + 1));
      } else if (at == end || characters_.characters_of(nodes_[at]->what) != nullptr) {
        found.push_back(at);
      } else {
        unfold(*nodes_[at], at_start, pending);
      }
    }
    return any_of(found);
  }

  void unfold(const node& at, bool at_start, std::vector<condition>& ways) {
    const auto& [options, what, done, rest] = at;
    ways.insert(ways.end(), options.begin(), options.end());
    const grammar::expression& whole = g_[what];
    if (whole.is == grammar::kind::choice) {
      for (const rule part : whole.parts) ways.push_back(place(part, 0, rest));
    } else if (whole.is == grammar::kind::sequence) {
      const condition then = done + 1 < whole.parts.size() ? place(what, done + 1, rest) : rest;
      ways.push_back(whole.parts.empty() ? rest : place(whole.parts[done], 0, then));
    } else if (whole.is == grammar::kind::repeat) {
      const bool is_endless = whole.max == grammar::unbounded && done >= whole.min;
      if (is_endless && rest == end && characters_.is_any(whole.parts.front())) ways.push_back(always);
      if (done >= whole.min) ways.push_back(rest);
      if (done < whole.max)
        ways.push_back(place(whole.parts.front(), 0, place(what, is_endless ? done : done + 1, rest)));
    } else if (whole.is == grammar::kind::rest_is_not) {
      ways.push_back(~any_of({place(whole.parts.front(), 0, end), ~rest}));
    } else if (whole.is == grammar::kind::text_start && at_start) {
      ways.push_back(rest);
    }
  }

  /// Here and in `admits_end`, `at` is a result of `expanded`.
  condition after(condition at, std::size_t letter) {
    if (at < 0) return ~after(~at, letter);
    spend(2);
    if (at <= end) return never;
    const node& from = *nodes_[at];
    if (from.options.empty()) return matchers_[letter].contains(from.what) ? from.rest : never;
    std::vector<condition> reached = from.options;
    for (condition& each : reached) each = after(each, letter);
    return any_of(reached);
  }

  bool admits_end(condition at) {
    if (at < 0) return !admits_end(~at);
    spend(1);
    if (at <= end) return at == end;
    return std::ranges::any_of(nodes_[at]->options, [&](condition each) { return admits_end(each); });
  }

  character_rules& characters_;
  grammar& g_;
  character_dfa dfa_;
  std::vector<std::set<rule>> matchers_;  ///< For each letter, the character rules that match it.
  std::map<node, condition> numbers_;
  std::vector<const node*> nodes_ = {nullptr, nullptr};  ///< `never` and `end` need none.
};

}  // namespace

std::optional<character_dfa> intersection_of(character_rules& characters,
                                             const std::vector<rule>& rules) try {
  return dfa_builder(characters).build(rules);
} catch (const too_complex&) {
  return std::nullopt;
}

}  // namespace strata::detail
