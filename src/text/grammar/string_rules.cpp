#include <utf8proc.h>

#include <algorithm>
#include <span>

#include "../reply/tags.hpp"
#include "../unicode.hpp"
#include "json_text.hpp"
#include "value_rules.hpp"

namespace strata::detail {
namespace {

constexpr std::int32_t last_code = 0x10FFFF;
constexpr std::pair<std::int32_t, std::int32_t> surrogates = {0xD800, 0xDFFF};

/// Each letter that is one half of a pair of cases, with the other half, in order.
const character_set& case_pairs() {
  static const character_set all = [] {
    constexpr std::int32_t last_cased = 0x1FFFF;
    character_set pairs;
    for (std::int32_t code = 0; code <= last_cased; ++code) {
      const std::int32_t lower = utf8proc_tolower(code);
      if (lower != code && utf8proc_toupper(lower) == code)
        pairs.insert(pairs.end(), {{code, lower}, {lower, code}});
    }
    std::ranges::sort(pairs);
    return pairs;
  }();
  return all;
}

/// The byte strings in which each byte lies between those of two strings of one length.
using utf8_range = std::pair<std::string, std::string>;

/// Appends the UTF-8 encodings of the code points `first` to `last`. It splits the range
/// until each part can be matched by an independent range for each byte.
void add_utf8(std::int32_t first, std::int32_t last, std::vector<utf8_range>& spellings) {
  const auto divide_after = [&](std::int32_t code) {
    if (code < first || code >= last) return false;
    add_utf8(first, code, spellings);
    add_utf8(code + 1, last, spellings);
    return true;
  };
  if (divide_after(0x7FF) || divide_after(0xFFFF)) return;
  const std::string low = to_utf8(first);
  const std::string high = to_utf8(last);
  for (std::size_t trailing = 1; trailing < low.size(); ++trailing) {
    const std::int32_t bits = (1 << (6 * trailing)) - 1;
    if ((first & ~bits) == (last & ~bits)) continue;
    if ((first & bits) != 0 && divide_after(first | bits)) return;
    if ((last & bits) != bits && divide_after((last & ~bits) - 1)) return;
  }
  spellings.emplace_back(low, high);
}

/// Matches the bytes of sorted `ranges` from position `at` on. Those that start alike share a rule, so that
/// the automaton does not follow hundreds of them for a class such as all letters.
rule utf8_rule(grammar& g, std::span<const utf8_range> ranges, std::size_t at = 0) {
  std::vector<rule> ways;
  byte_set last_bytes;
  while (!ranges.empty()) {
    const std::string& low = ranges.front().first;
    const byte_set bytes = bytes_from(static_cast<unsigned char>(low[at]),
                                      static_cast<unsigned char>(ranges.front().second[at]));
    const auto others =
        std::ranges::find_if(ranges, [&](const utf8_range& each) { return each.first[at] != low[at]; });
    if (at + 1 == low.size()) {
      last_bytes |= bytes;
    } else {
      ways.push_back(g.sequence({g.bytes(bytes), utf8_rule(g, {ranges.begin(), others}, at + 1)}));
    }
    ranges = {others, ranges.end()};
  }
  ways.push_back(g.bytes(last_bytes));
  return g.choice(std::move(ways));
}

}  // namespace

json_punctuation::json_punctuation(grammar& target) : g_(target) {
  constexpr int max_indent = 40;
  const rule new_line = g_.sequence({g_.literal("\n"), g_.repeat(g_.bytes(bytes_in(" \t")), 0, max_indent)});
  space_ = g_.choice({grammar::empty, g_.literal(" "), new_line});
  comma_ = g_.sequence({g_.literal(","), space_});
  colon_ = g_.sequence({g_.literal(":"), g_.optional(g_.literal(" "))});
}

rule json_punctuation::enclosed_by(rule opener, rule inside, char closer) {
  return g_.sequence({opener, space_, inside, space_, g_.literal({&closer, 1})});
}

character_set complement_of(character_set set) {
  std::sort(set.begin(), set.end());
  character_set others;
  std::int32_t next = 0;
  for (const auto& [first, last] : set) {
    if (first > next) others.emplace_back(next, first - 1);
    next = std::max(next, last + 1);
  }
  if (next <= last_code) others.emplace_back(next, last_code);
  return others;
}

character_set characters_in_category(std::string_view name) {
  static const auto categories = [] {
    std::map<std::string_view, character_set> all;
    for (std::int32_t first = 0, code = 1; code <= last_code + 1; ++code) {
      if (code <= last_code && utf8proc_category(code) == utf8proc_category(first)) continue;
      const std::string_view own = utf8proc_category_string(first);
      for (const std::string_view each : {own, own.substr(0, 1)}) all[each].emplace_back(first, code - 1);
      first = code;
    }
    return all;
  }();
  const auto found = categories.find(name);
  return found == categories.end() ? character_set{} : found->second;
}

character_set in_either_case(character_set set) {
  for (const auto& [first, last] : complement_of(complement_of(set))) {
    const auto from = std::ranges::lower_bound(case_pairs(), std::pair(first, 0));
    const auto to = std::ranges::lower_bound(case_pairs(), std::pair(last + 1, 0));
    for (const auto& [letter, other] : std::span(from, to))
      if (other < first || other > last) set.emplace_back(other, other);
  }
  return complement_of(complement_of(std::move(set)));  // This joins the ranges.
}

rule character_rules::one_of(const character_set& set) {
  if (const auto known = known_.find(set); known != known_.end()) return known->second;
  character_set excluded = complement_of(set);
  excluded.push_back(surrogates);
  character_set included = complement_of(std::move(excluded));
  std::vector<rule> spellings;
  std::vector<utf8_range> wide;
  byte_set plain;
  for (const auto& [first, last] : included) {
    for (std::int32_t code = first; code <= std::min(last, 0x7F); ++code) {
      const std::string spelling = style_ == style::quoted ? json_escaped(to_utf8(code)) : "";
      if (spelling.size() > 1) {
        spellings.push_back(g_.literal(spelling));
      } else {
        plain.set(code);
      }
    }
    if (last > 0x7F) add_utf8(std::max(first, 0x80), last, wide);
  }
  spellings.push_back(utf8_rule(g_, wide));
  spellings.push_back(g_.bytes(plain, delimiters_));
  const rule made = g_.choice(std::move(spellings));
  if (made != grammar::nothing) sets_[made] = std::move(included);
  return known_[set] = made;
}

const character_set* character_rules::characters_of(rule which) const {
  const auto found = sets_.find(which);
  return found == sets_.end() ? nullptr : &found->second;
}

rule character_rules::spelled(std::string_view text) {
  std::vector<rule> parts;
  for (; !text.empty(); text.remove_prefix(first_character(text).size))
    parts.push_back(one_of({{first_character(text).code, first_character(text).code}}));
  return g_.sequence(std::move(parts));
}

rule character_rules::any() {
  if (any_ != grammar::nothing) return any_;
  if (style_ != style::quoted) return any_ = one_of({{0, last_code}});
  any_ = g_.choice({one_of(complement_of({{0, 0x1F}, {'"', '"'}, {'\\', '\\'}})), escapes()});
  sets_[any_] = complement_of({surrogates});
  return any_;
}

/// Returns the rule for JSON's backslash escapes. A `\u` surrogate is allowed only as part of a valid pair.
rule character_rules::escapes() {
  const auto digit = [&](std::string_view digits) { return g_.bytes(bytes_in(digits)); };
  const rule hex = digit("0123456789abcdefABCDEF");
  const rule d = digit("dD");
  const rule single = g_.choice({g_.sequence({digit("0123456789abcefABCEF"), hex, hex, hex}),
                                 g_.sequence({d, digit("01234567"), hex, hex})});
  const rule pair =
      g_.sequence({d, digit("89abAB"), hex, hex, g_.literal("\\u"), d, digit("cdefCDEF"), hex, hex});
  const rule coded = g_.sequence({g_.literal("u"), g_.choice({single, pair})});
  return g_.sequence({g_.literal("\\"), g_.choice({digit("\"\\/bfnrt"), coded})});
}

rule character_rules::whole(rule characters) {
  if (style_ == style::raw) return characters;
  const rule quote = g_.literal(style_ == style::fenced ? tags::quote : "\"");
  return g_.sequence({quote, characters, quote});
}

rule character_rules::other_than(const std::vector<std::string>& names, const character_set& never,
                                 rule rest) {
  struct prefix {
    rule after;
    std::map<std::int32_t, std::size_t> longer;
    bool is_name = false;
  };
  std::vector<prefix> prefixes = {{g_.declare()}};
  for (std::string_view name : names) {
    std::size_t at = 0;
    for (; !name.empty(); name.remove_prefix(first_character(name).size)) {
      at = prefixes[at].longer.try_emplace(first_character(name).code, prefixes.size()).first->second;
      if (at == prefixes.size()) prefixes.push_back({g_.declare()});
    }
    prefixes[at].is_name = true;
  }
  for (const prefix& each : prefixes) {
    std::vector<rule> ways = {each.is_name ? grammar::nothing : grammar::empty};
    character_set taken = never;
    for (const auto& [code, longer] : each.longer) {
      ways.push_back(g_.sequence({one_of({{code, code}}), prefixes[longer].after}));
      taken.emplace_back(code, code);
    }
    ways.push_back(g_.sequence({one_of(complement_of(std::move(taken))), rest}));
    g_.define(each.after, g_.choice(std::move(ways)));
  }
  return prefixes.front().after;
}

}  // namespace strata::detail
