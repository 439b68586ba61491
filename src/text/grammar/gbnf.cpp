#include "gbnf.hpp"

#include <algorithm>

#include "../unicode.hpp"
#include "notation_reader.hpp"
#include "strata/core/fail.hpp"

namespace strata::detail {
namespace {

constexpr std::string_view name_letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_";

class gbnf_parser : notation_reader {
 public:
  gbnf_parser(character_rules& characters, std::string_view text) : notation_reader(characters, text) {}

  rule root() {
    for (skip_space(true); !rest_.empty(); skip_space(true)) read_definition();
    const auto found = finish("root");
    if (!found) fail<usage_error>("the grammar has no rule called root; start with root ::=");
    return *found;
  }

 private:
  /// Skips white space and comments.
  void skip_space(bool across_lines) {
    while (next_is_among(across_lines ? " \t#\r\n" : " \t#"))
      rest_.remove_prefix(rest_.front() == '#' ? std::min(rest_.find_first_of("\r\n"), rest_.size()) : 1);
  }

  /// As in llama.cpp, a later definition replaces an earlier one.
  void read_definition() {
    const std::size_t start = place();
    named_rule& entry = rule_named(read_name(name_letters));
    entry = {entry.id, start, true};
    skip_space(false);
    if (!skip("::="))
      refuse_at(place(), "no ::= after a rule's name",
                "add it, or put a rule of several lines in parentheses");
    g_.define(entry.id, read_choice(0));
  }

  rule read_choice(int depth) {
    std::vector<rule> branches;
    do {
      skip_space(true);
      std::vector<rule> parts;
      while (!rest_.empty() && !next_is_among("|)\r\n"))
        parts.push_back(read_repeats(read_item(depth), depth));
      branches.push_back(g_.sequence(std::move(parts)));
      skip_space(true);
    } while (skip("|"));
    return g_.choice(std::move(branches));
  }

  rule read_item(int depth) {
    const std::size_t start = place();
    if (skip("\"")) return read_literal(start);
    if (skip("[")) return read_class(start);
    if (skip(".")) return characters_.any();
    if (next_is_among("<!")) refuse_at(start, "a token reference", "write the token's text in double quotes");
    if (!skip("(")) return rule_named(read_name(name_letters)).id;
    check_depth(start, depth);
    const rule group = read_choice(depth + 1);
    if (!skip(")")) refuse_at(start, "a ( without its )", "close it");
    return group;
  }

  rule read_repeats(rule item, int depth) {
    for (skip_space(depth > 0); next_is_among("*+?{"); skip_space(depth > 0)) {
      if (skip("*")) {
        item = g_.repeat(item);
      } else if (skip("+")) {
        item = g_.repeat(item, 1);
      } else {
        item = skip("?") ? g_.optional(item) : read_counts(item);
      }
    }
    return item;
  }

  rule read_counts(rule item) {
    const std::size_t start = place();
    skip("{");
    const std::uint64_t min = read_spaced_count();
    std::uint64_t max = min;
    if (skip(",")) {
      skip_space(true);
      max = rest_.starts_with('}') ? grammar::unbounded : read_spaced_count();
    }
    if (!skip("}") || min > max) refuse_at(start, "a malformed count", "write {2}, {2,} or {2,5}");
    return g_.repeat(item, min, max);
  }

  std::uint64_t read_spaced_count() {
    skip_space(true);
    const std::uint64_t count = read_count();
    skip_space(true);
    return count;
  }

  rule read_literal(std::size_t start) {
    std::string text;
    while (!skip("\"")) text += to_utf8(read_letter(start));
    if (valid_prefix(text) < text.size())
      refuse_at(start, "a surrogate in a string", R"(write its character with \U)");
    return g_.literal(text);
  }

  rule read_class(std::size_t start) {
    const bool negated = skip("^");
    character_set set;
    while (!skip("]")) {
      const std::size_t range = place();
      const std::int32_t first = read_letter(start);
      const std::int32_t last = !rest_.starts_with("-]") && skip("-") ? read_letter(start) : first;
      if (last < first) refuse_at(range, "a range that runs backwards", "swap its ends");
      set.emplace_back(first, last);
    }
    return characters_.one_of(negated ? complement_of(set) : set);
  }

  /// Reads one character or escape of the string or class that began at `start`.
  std::int32_t read_letter(std::size_t start) {
    const std::size_t here = place();
    if (!skip("\\")) return read_character(start);
    if (!rest_.empty() && !next_is_among("xuUtrn\\\"[]-^'/"))
      refuse_at(here, "an unknown escape", R"(write a backslash as \\)");
    return read_escape(start, here);
  }
};

}  // namespace

rule compile_gbnf(character_rules& characters, std::string_view text) {
  return gbnf_parser(characters, text).root();
}

}  // namespace strata::detail
