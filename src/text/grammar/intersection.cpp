// The intersection of two regular rules, as a DFA. It serves strings that have both a `pattern` and a
// `format`.

#include <algorithm>
#include <array>
#include <map>
#include <tuple>
#include <utility>

#include "grammar.hpp"

namespace strata::detail {
namespace {

constexpr std::size_t ascii_size = 128;
constexpr std::int32_t no_state = -1;

struct table_language : computed_language {
  struct row {
    std::array<std::int32_t, ascii_size> next;
    bool accepts = false;
  };

  std::optional<std::uint64_t> next(std::uint64_t state, char byte) const override {
    const auto code = static_cast<unsigned char>(byte);
    if (code >= ascii_size || rows[state].next[code] == no_state) return std::nullopt;
    return rows[state].next[code];
  }

  bool accepts(std::uint64_t state) const override { return rows[state].accepts; }

  /// Removes the transitions into states that cannot reach an accepting state. Returns whether the language
  /// still has any string.
  bool prune() {
    std::vector<std::vector<std::size_t>> sources(rows.size());
    std::vector<std::size_t> pending;
    for (std::size_t state = 0; state < rows.size(); ++state) {
      if (rows[state].accepts) pending.push_back(state);
      for (const std::int32_t target : rows[state].next) {
        if (target == no_state || (!sources[target].empty() && sources[target].back() == state)) continue;
        sources[target].push_back(state);
      }
    }
    std::vector<bool> live(rows.size());
    while (!pending.empty()) {
      const std::size_t state = pending.back();
      pending.pop_back();
      if (live[state]) continue;
      live[state] = true;
      pending.insert(pending.end(), sources[state].begin(), sources[state].end());
    }
    for (row& each : rows) {
      std::ranges::replace_if(
          each.next, [&](std::int32_t target) { return target != no_state && !live[target]; }, no_state);
    }
    return live.front();
  }

  std::string alphabet() const {
    std::string bytes;
    for (std::size_t code = 0; code < ascii_size; ++code) {
      if (std::ranges::any_of(rows, [&](const row& each) { return each.next[code] != no_state; }))
        bytes += static_cast<char>(code);
    }
    return bytes;
  }

  std::vector<row> rows;
};

/// Builds the product DFA of two rules, by running the subset construction on both at once.
class product_builder {
 public:
  product_builder(const grammar& source, std::int64_t& steps) : g_(source), steps_(steps) {}

  /// Returns null if the work limit, `steps`, is used up.
  std::shared_ptr<table_language> build(rule left, rule right) {
    auto table = std::make_shared<table_language>();
    state_of({{{place_of(left, 0, end)}, {place_of(right, 0, end)}}});
    while (table->rows.size() < states_.size() && steps_ > 0) {
      table->rows.push_back(row_of(*states_[table->rows.size()]));
    }
    return steps_ > 0 ? table : nullptr;
  }

 private:
  /// An NFA state: an expression, how many of its parts or bytes are matched, and the place at which to
  /// continue after it.
  using place = std::tuple<rule, std::uint64_t, std::size_t>;
  using place_set = std::vector<std::size_t>;
  using state = std::array<place_set, 2>;
  static constexpr std::size_t end = 0;

  std::size_t place_of(rule what, std::uint64_t done, std::size_t rest) {
    const auto [found, is_new] = place_numbers_.try_emplace({what, done, rest}, places_.size());
    if (is_new) {
      places_.push_back(found->first);
      visits_.push_back(0);
    }
    steps_ -= is_new ? 32 : 2;
    return found->second;
  }

  /// The epsilon closure: returns the places reachable from `pending` that consume a byte next, and `end` if
  /// it is reachable.
  place_set closure(place_set pending) {
    ++visit_;
    place_set found;
    while (!pending.empty() && --steps_ > 0) {
      const std::size_t at = pending.back();
      pending.pop_back();
      if (std::exchange(visits_[at], visit_) == visit_) continue;
      const auto [what, done, rest] = places_[at];
      const grammar::expression& whole = g_[what];
      if (at == end || whole.is == grammar::kind::bytes || whole.is == grammar::kind::literal) {
        found.push_back(at);
      } else if (whole.is == grammar::kind::choice) {
        for (const rule part : whole.parts) pending.push_back(place_of(part, 0, rest));
      } else if (whole.is == grammar::kind::repeat) {
        if (done >= whole.min) pending.push_back(rest);
        const std::uint64_t count =
            whole.max == grammar::unbounded ? std::min(done + 1, whole.min) : done + 1;
        if (done < whole.max)
          pending.push_back(place_of(whole.parts.front(), 0, place_of(what, count, rest)));
      } else {
        pending.push_back(done == whole.parts.size()
                              ? rest
                              : place_of(whole.parts[done], 0, place_of(what, done + 1, rest)));
      }
    }
    std::ranges::sort(found);
    return found;
  }

  std::int32_t state_of(state reached) {
    for (place_set& side : reached) side = closure(std::move(side));
    const auto number = static_cast<std::int32_t>(states_.size());
    const auto [found, is_new] = state_numbers_.try_emplace(std::move(reached), number);
    if (is_new) states_.push_back(&found->first);
    return found->second;
  }

  place_set after(const place_set& from, std::size_t code) {
    place_set reached;
    for (const std::size_t at : from) {
      const auto [what, done, rest] = places_[at];
      const grammar::expression& whole = g_[what];
      if (whole.is == grammar::kind::bytes && whole.bytes[code]) reached.push_back(rest);
      if (whole.is == grammar::kind::literal && whole.text[done] == static_cast<char>(code))
        reached.push_back(done + 1 == whole.text.size() ? rest : place_of(what, done + 1, rest));
    }
    return reached;
  }

  table_language::row row_of(const state& from) {
    steps_ -= static_cast<std::int64_t>(ascii_size + 4 * (from[0].size() + from[1].size()));
    table_language::row made{};
    made.next.fill(no_state);
    made.accepts = std::ranges::binary_search(from[0], end) && std::ranges::binary_search(from[1], end);
    std::map<state, std::int32_t> known;
    for (std::size_t code = 0; code < ascii_size && steps_ > 0; ++code) {
      state reached = {after(from[0], code), after(from[1], code)};
      if (reached[0].empty() || reached[1].empty()) continue;
      const auto [found, is_new] = known.try_emplace(std::move(reached));
      if (is_new) found->second = state_of(found->first);
      made.next[code] = found->second;
    }
    return made;
  }

  const grammar& g_;
  std::int64_t& steps_;
  std::vector<place> places_ = {{grammar::nothing, 0, end}};
  std::map<place, std::size_t> place_numbers_;
  /// Each call of `closure` takes a new `visit_` and writes it here for the places that it reaches. So it
  /// visits none twice, and nothing needs clearing between calls.
  std::vector<std::size_t> visits_ = {0};
  std::size_t visit_ = 0;
  std::map<state, std::int32_t> state_numbers_;
  std::vector<const state*> states_;
};

}  // namespace

std::optional<rule> grammar::intersection(rule left, rule right) {
  const auto table = product_builder(*this, intersection_steps_).build(left, right);
  if (!table) return std::nullopt;
  return table->prune() ? computed(table, table->alphabet()) : nothing;
}

}  // namespace strata::detail
