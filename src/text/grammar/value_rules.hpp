#pragma once

// The rules that spell JSON's punctuation, strings and numbers.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "grammar.hpp"

namespace strata::detail {

/// White space is bounded, or a model that may not write what it wants would write that for ever.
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

/// Ranges of code points, first and last, in any order.
using character_set = std::vector<std::pair<std::int32_t, std::int32_t>>;

character_set complement_of(character_set set);

/// Spells the characters of a string: inside JSON's quotes, or as they are.
class character_rules {
 public:
  enum class style { quoted, raw };

  character_rules(grammar& target, style how, delimiter_set delimiters)
      : g_(target), style_(how), delimiters_(delimiters) {}

  grammar& target() const { return g_; }

  /// In the one spelling that a JSON writer gives each.
  rule one_of(const character_set& set);
  /// In every spelling.
  rule any();
  /// Puts the quotes round `characters`, if the style has them.
  rule whole(rule characters);
  /// Any characters that do not spell one of `names`, going on with `rest` after the first that differs.
  rule other_than(const std::vector<std::string>& names, const character_set& never, rule rest);

 private:
  void add_utf8(std::int32_t first, std::int32_t last, std::vector<rule>& spellings);
  rule escapes();

  grammar& g_;
  style style_;
  delimiter_set delimiters_;
  std::map<character_set, rule> known_;
  rule any_ = grammar::nothing;
};

struct number_bound {
  std::string decimal;  ///< Such as `-12.5`, with no exponent.
  bool inclusive = true;
};

/// A number with a bound is written without an exponent.
rule number_rule(grammar& g, const std::optional<number_bound>& low, const std::optional<number_bound>& high,
                 bool integer);

/// The same for the numbers that are multiples of each of `steps`, which are decimals. They have at most 18
/// digits, or 15 if they need not be integers. Unset if a step is not positive, or is too long for that.
std::optional<rule> multiples_rule(grammar& g, const std::optional<number_bound>& low,
                                   const std::optional<number_bound>& high, bool integer,
                                   const std::vector<std::string>& steps);

}  // namespace strata::detail
