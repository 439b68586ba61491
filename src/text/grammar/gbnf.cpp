#include "gbnf.hpp"

#include <algorithm>
#include <charconv>

#include "../unicode.hpp"
#include "left_recursion.hpp"
#include "strata/core/fail.hpp"
#include "strata/core/strings.hpp"

namespace strata::detail {
namespace {

constexpr int max_depth = 64;
constexpr std::uint64_t max_count = 100'000;
constexpr std::string_view name_letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_";

class gbnf_parser {
 public:
  gbnf_parser(character_rules& characters, std::string_view text)
      : characters_(characters), g_(characters.target()), text_(text), rest_(text) {}

  rule root() {
    for (skip_space(true); !rest_.empty(); skip_space(true)) read_definition();
    for (const auto& [name, entry] : names_)
      if (!entry.is_defined)
        refuse_at(entry.place, fmt::format("the undefined rule \"{:.60}\"", name), "define it");
    std::vector<rule> cycle = find_left_recursion(g_, g_.declare());
    std::ranges::sort(cycle);
    for (const auto& [name, entry] : names_)
      if (std::ranges::binary_search(cycle, entry.id))
        refuse_at(entry.place, fmt::format("left recursion in the rule \"{:.60}\"", name),
                  "use * or + instead");
    const auto found = names_.find("root");
    if (found == names_.end()) fail<usage_error>("the grammar has no rule called root; start with root ::=");
    return found->second.id;
  }

 private:
  struct named_rule {
    rule id = grammar::nothing;
    std::size_t place = 0;  ///< The offset of its definition, or else of its first use.
    bool is_defined = false;
  };

  std::size_t place() const { return text_.size() - rest_.size(); }

  /// Any of the grammar's own text in `cause` must be in double quotes, which keeps it out of the server's
  /// log.
  [[noreturn]] void refuse_at(std::size_t offset, std::string_view cause, std::string_view cure) const {
    const std::string_view before = text_.substr(0, offset);
    fail<usage_error>("the grammar has {} at line {}, column {}; {}", cause,
                      std::ranges::count(before, '\n') + 1,
                      count_characters(before.substr(before.rfind('\n') + 1)) + 1, cure);
  }

  bool skip(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  bool next_is_among(std::string_view bytes) const {
    return !rest_.empty() && bytes.find(rest_.front()) != std::string_view::npos;
  }

  /// Skips white space and comments.
  void skip_space(bool across_lines) {
    while (next_is_among(across_lines ? " \t#\r\n" : " \t#"))
      rest_.remove_prefix(rest_.front() == '#' ? std::min(rest_.find_first_of("\r\n"), rest_.size()) : 1);
  }

  named_rule& read_name() {
    const std::string_view name = rest_.substr(0, rest_.find_first_not_of(name_letters));
    if (name.empty()) refuse_at(place(), "an unexpected character", "remove it, or put it in double quotes");
    const auto [entry, is_new] = names_.try_emplace(name);
    if (is_new) entry->second = {g_.declare(), place()};
    rest_.remove_prefix(name.size());
    return entry->second;
  }

  /// As in llama.cpp, a later definition replaces an earlier one.
  void read_definition() {
    const std::size_t start = place();
    named_rule& entry = read_name();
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
    if (!skip("(")) return read_name().id;
    if (depth == max_depth)
      refuse_at(start, fmt::format("groups nested more than {} deep", max_depth), "give some of them names");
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
    const std::uint64_t min = read_count();
    std::uint64_t max = min;
    if (skip(",")) {
      skip_space(true);
      max = rest_.starts_with('}') ? grammar::unbounded : read_count();
    }
    if (!skip("}") || min > max) refuse_at(start, "a malformed count", "write {2}, {2,} or {2,5}");
    return g_.repeat(item, min, max);
  }

  std::uint64_t read_count() {
    skip_space(true);
    std::uint64_t count = 0;
    const auto [end, problem] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), count);
    if (problem != std::errc() || count > max_count)
      refuse_at(place(), "a bad count", fmt::format("give a number from 0 to {}", max_count));
    rest_.remove_prefix(end - rest_.data());
    skip_space(true);
    return count;
  }

  rule read_literal(std::size_t start) {
    std::string text;
    while (!skip("\"")) text += to_utf8(read_character(start));
    if (valid_prefix(text) < text.size())
      refuse_at(start, "a surrogate in a string", R"(write its character with \U)");
    return g_.literal(text);
  }

  rule read_class(std::size_t start) {
    const bool negated = skip("^");
    character_set set;
    while (!skip("]")) {
      const std::size_t range = place();
      const std::int32_t first = read_character(start);
      const std::int32_t last = !rest_.starts_with("-]") && skip("-") ? read_character(start) : first;
      if (last < first) refuse_at(range, "a range that runs backwards", "swap its ends");
      set.emplace_back(first, last);
    }
    return characters_.one_of(negated ? complement_of(set) : set);
  }

  /// Reads one character or escape of the string or class that began at `start`.
  std::int32_t read_character(std::size_t start) {
    const std::size_t here = place();
    const bool is_escape = skip("\\");
    if (rest_.empty()) refuse_at(start, "a string or class without its end", "close it");
    const character next = first_character(rest_);
    if (!next.valid()) refuse_at(here, "a byte that is not UTF-8", "write it as an escape");
    if (is_escape && !next_is_among("xuUtrn\\\"[]-^'/"))
      refuse_at(here, "an unknown escape", R"(write a backslash as \\)");
    rest_.remove_prefix(next.size);
    if (!is_escape) return next.code;
    switch (next.code) {
      case 'x':
        return read_code(2, here);
      case 'u':
        return read_code(4, here);
      case 'U':
        return read_code(8, here);
      case 't':
        return '\t';
      case 'r':
        return '\r';
      case 'n':
        return '\n';
      default:
        return next.code;
    }
  }

  std::int32_t read_code(std::size_t digits, std::size_t escape) {
    const std::string_view text = rest_.substr(0, digits);
    std::uint32_t code = 0;
    const char* end = std::from_chars(text.data(), text.data() + text.size(), code, 16).ptr;
    if (static_cast<std::size_t>(end - text.data()) != digits || code > 0x10FFFF)
      refuse_at(escape, "a bad escape", fmt::format("give a code point in {} hexadecimal digits", digits));
    rest_.remove_prefix(digits);
    return static_cast<std::int32_t>(code);
  }

  character_rules& characters_;
  grammar& g_;
  std::string_view text_, rest_;
  std::map<std::string_view, named_rule> names_;
};

}  // namespace

rule compile_gbnf(character_rules& characters, std::string_view text) {
  return gbnf_parser(characters, without_byte_order_mark(text)).root();
}

}  // namespace strata::detail
