#pragma once

// Grammar rules for JSON's punctuation, strings and numbers.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "grammar.hpp"

namespace strata::detail {

/// The rules for JSON's brackets, commas and colons. White space is bounded, because a model whose preferred
/// tokens are masked out might otherwise generate white space forever.
class json_punctuation {
 public:
  explicit json_punctuation(grammar& target);

  rule space() const { return space_; }
  rule comma() const { return comma_; }
  rule member(rule key, rule value) { return g_.sequence({key, colon_, value}); }
  rule enclosed(char opener, rule inside, char closer) {
    return enclosed_by(g_.literal({&opener, 1}), inside, closer);
  }
  rule enclosed_by(rule opener, rule inside, char closer);

 private:
  grammar& g_;
  rule space_;
  rule comma_;
  rule colon_;
};

/// Inclusive ranges of code points, in any order.
using character_set = std::vector<std::pair<std::int32_t, std::int32_t>>;

character_set complement_of(character_set set);
/// The characters of a Unicode general category such as `Lu`, or of a group of them such as `L`. Empty for
/// any other name.
character_set characters_in_category(std::string_view name);
/// Adds the other case of each letter that has exactly one.
character_set in_either_case(character_set set);

/// Builds rules for the characters of a string, escaped as inside JSON quotes (`quoted`), as plain UTF-8
/// (`raw`), or as plain UTF-8 between Gemma's quote tags (`fenced`).
class character_rules {
 public:
  enum class style { quoted, raw, fenced };

  character_rules(grammar& target, style how, delimiter_set delimiters)
      : g_(target), style_(how), delimiters_(delimiters) {}

  grammar& target() const { return g_; }

  /// Matches one character of `set`, only in the form that a JSON serialiser would write, without optional
  /// escapes.
  rule one_of(const character_set& set);
  /// Matches any one character. In the quoted style every valid escape is allowed.
  rule any();
  bool is_any(rule which) const { return which == any_ && which != grammar::nothing; }
  /// If `which` came from `one_of` or `any`, returns its characters as disjoint ranges, and otherwise null.
  const character_set* characters_of(rule which) const;
  /// Matches `text`, by the rules of its characters.
  rule spelled(std::string_view text);
  /// Wraps `characters` in the style's quotes, if it has any.
  rule whole(rule characters);
  /// Matches any string other than one of `names`. The first character that departs from all the names may
  /// not be in `never`, and is followed by `rest`.
  rule other_than(const std::vector<std::string>& names, const character_set& never, rule rest);

 private:
  rule escapes();

  grammar& g_;
  style style_;
  delimiter_set delimiters_;
  std::map<character_set, rule> known_;
  std::map<rule, character_set> sets_;
  rule any_ = grammar::nothing;
};

struct number_bound {
  std::string decimal;  ///< Such as `-12.5`, with no exponent.
  bool inclusive = true;
};

/// Returns the rule for the numbers within the bounds. If there is any bound, exponents are not allowed.
rule number_rule(grammar& g, const std::optional<number_bound>& low, const std::optional<number_bound>& high,
                 bool integer);

/// Like `number_rule`, for the numbers that are multiples of every one of `steps`, which are decimal strings.
/// The numbers have at most 18 digits if `integer`, and otherwise 15. Returns nothing if a step is not
/// positive, or has too many digits for that.
std::optional<rule> multiples_rule(grammar& g, const std::optional<number_bound>& low,
                                   const std::optional<number_bound>& high, bool integer,
                                   const std::vector<std::string>& steps);

}  // namespace strata::detail
