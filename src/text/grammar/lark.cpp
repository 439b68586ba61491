#include "lark.hpp"

#include <algorithm>
#include <set>

#include "notation_reader.hpp"
#include "pattern.hpp"
#include "strata/core/fail.hpp"

namespace strata::detail {
namespace {

/// Returns a regular expression for a terminal of Lark's module `common`, or an empty string.
std::string common_terminal(std::string_view name) {
  const std::string decimal = R"((\d+\.\d*|\.\d+))", exponent = R"(([eE][+-]?\d+))";
  const std::string real = R"((\d+)" + exponent + "|" + decimal + exponent + "?)";
  const std::string number = R"((\d+|)" + real + ")";
  const std::map<std::string_view, std::string> terminals = {{"DIGIT", R"(\d)"},
                                                             {"HEXDIGIT", R"([\da-fA-F])"},
                                                             {"INT", R"(\d+)"},
                                                             {"SIGNED_INT", R"([+-]?\d+)"},
                                                             {"DECIMAL", decimal},
                                                             {"FLOAT", real},
                                                             {"SIGNED_FLOAT", "[+-]?" + real},
                                                             {"NUMBER", number},
                                                             {"SIGNED_NUMBER", "[+-]?" + number},
                                                             {"ESCAPED_STRING", R"("([^"\\\n]|\\.)*")"},
                                                             {"LCASE_LETTER", "[a-z]"},
                                                             {"UCASE_LETTER", "[A-Z]"},
                                                             {"LETTER", "[a-zA-Z]"},
                                                             {"WORD", "[a-zA-Z]+"},
                                                             {"CNAME", R"([a-zA-Z_]\w*)"},
                                                             {"WS_INLINE", R"([ \t]+)"},
                                                             {"WS", R"([ \t\f\r\n]+)"},
                                                             {"CR", R"(\r)"},
                                                             {"LF", R"(\n)"},
                                                             {"NEWLINE", R"((\r?\n)+)"},
                                                             {"SH_COMMENT", "#.*"},
                                                             {"CPP_COMMENT", "//.*"},
                                                             {"C_COMMENT", R"(/\*([^*]|\*+[^*/])*\*+/)"},
                                                             {"SQL_COMMENT", "--.*"}};
  const auto found = terminals.find(name);
  return found == terminals.end() ? "" : found->second;
}

/// A terminal's name is in capitals, and a rule's is not.
bool is_terminal(std::string_view name) {
  return std::ranges::none_of(name, [](char letter) { return letter >= 'a' && letter <= 'z'; });
}

class lark_parser : notation_reader {
 public:
  lark_parser(character_rules& characters, std::string_view text) : notation_reader(characters, text) {}

  rule start() {
    for (skip_space(true); !rest_.empty(); skip_space(true)) {
      skip("%") ? read_directive() : read_definition();
      if (!rest_.empty() && !next_is_among("\r\n"))
        refuse_at(place(), "an unexpected character", "remove it, or put it in double quotes");
    }
    g_.define(gap_, ignored_.empty() ? grammar::empty : g_.repeat(g_.choice(ignored_)));
    const std::optional<rule> found = finish("start");
    if (!found) fail<usage_error>("the grammar has no rule called start; add one");
    return g_.sequence({gap_, *found});
  }

 private:
  /// Skips white space, comments, and line breaks that follow a backslash.
  void skip_space(bool across_lines = false) {
    do {
      while (next_is_among(across_lines ? " \t#\r\n" : " \t#") || rest_.starts_with("//"))
        rest_.remove_prefix(next_is_among("#/") ? std::min(rest_.find_first_of("\r\n"), rest_.size()) : 1);
    } while (skip("\\\n") || skip("\\\r\n"));
  }

  /// Skips `sign` and the space after it, if it comes next.
  bool skip_sign(std::string_view sign) {
    if (!skip(sign)) return false;
    skip_space();
    return true;
  }

  std::string_view read_word() {
    const std::string_view name = read_name(word_letters);
    skip_space();
    return name;
  }

  std::uint64_t read_number() {
    const std::uint64_t count = read_count();
    skip_space();
    return count;
  }

  rule declare(std::string_view name) {
    named_rule& entry = rule_named(name);
    const auto start = static_cast<std::size_t>(name.data() - text_.data());
    if (entry.is_defined)
      refuse_at(start, fmt::format("a second definition of \"{:.60}\"", name), "remove one of them");
    entry = {entry.id, start, true};
    return entry.id;
  }

  void read_directive() {
    const std::size_t start = place() - 1;
    const std::string_view directive = read_word();
    if (directive == "ignore") {
      in_terminal_ = true;
      return ignored_.push_back(read_choice(0));
    }
    if (directive != "import" || read_word() != "common")
      refuse_at(start, "a directive other than %ignore and %import common", "write its rules out");
    if (skip_sign(".")) {
      const std::string_view name = read_word();
      return import_as(name, skip_sign("->") ? read_word() : name);
    }
    while (skip_sign("(") || skip_sign(",")) {
      const std::string_view name = read_word();
      import_as(name, name);
    }
    if (!skip_sign(")")) refuse_at(start, "a malformed %import", "write %import common.NAME");
  }

  void import_as(std::string_view name, std::string_view alias) {
    const std::string regex = common_terminal(name);
    if (regex.empty())
      refuse_at(name.data() - text_.data(), fmt::format("the unknown import \"{:.60}\"", name), "define it");
    if (!imports_.emplace(name, alias).second) return;
    const rule imported = declare(alias);
    g_.define(imported, compile_regex(characters_, regex, {.is_javascript = false}));
  }

  /// The marks before a name, its priority and a branch's alias only shape the parse tree, so they are
  /// skipped.
  void read_definition() {
    while (skip("?") || skip("!")) {
    }
    const std::string_view name = read_word();
    const rule defined = declare(name);
    if (skip_sign(".")) {
      skip("-");
      read_number();
    }
    if (!skip_sign(":"))
      refuse_at(place(), "no colon after a rule's name",
                "add it; templates and attributes are not supported");
    in_terminal_ = is_terminal(name);
    g_.define(defined, read_choice(0, defined));
  }

  /// A branch that starts with `defined` is left recursion, which becomes a repeat: `a: a x | y` is `y x*`.
  rule read_choice(int depth, rule defined = grammar::nothing) {
    std::vector<rule> branches, tails;
    do {
      std::vector<rule> parts;
      while (!rest_.empty() && !next_is_among("|)]-\r\n")) parts.push_back(read_repeat(read_item(depth)));
      if (skip_sign("->")) read_word();
      const bool is_tail = defined != grammar::nothing && !parts.empty() && parts.front() == defined;
      if (is_tail) parts.front() = grammar::empty;
      (is_tail ? tails : branches).push_back(g_.sequence(std::move(parts)));
    } while (skip_bar());
    const rule head = g_.choice(std::move(branches));
    return tails.empty() ? head : g_.sequence({head, g_.repeat(g_.choice(std::move(tails)))});
  }

  /// A rule goes on in a later line only if that starts with a bar.
  bool skip_bar() {
    const std::string_view before = rest_;
    skip_space(true);
    if (skip_sign("|")) return true;
    rest_ = before;
    return false;
  }

  rule read_item(int depth) {
    const std::size_t start = place();
    if (next_is_among("([")) {
      check_depth(start, depth);
      const bool is_optional = rest_.front() == '[';
      skip_sign(is_optional ? "[" : "(");
      const rule group = read_choice(depth + 1);
      if (!skip_sign(is_optional ? "]" : ")")) refuse_at(start, "a bracket without its end", "close it");
      return is_optional ? g_.optional(group) : group;
    }
    if (next_is_among("\"/")) return as_token(rest_.front() == '/' ? read_regex() : read_string_or_range());
    const std::string_view name = read_word();
    return is_terminal(name) ? as_token(rule_named(name).id) : rule_named(name).id;
  }

  /// In a rule, but not within a terminal, ignored text may follow each terminal.
  rule as_token(rule terminal) { return in_terminal_ ? terminal : g_.sequence({terminal, gap_}); }

  rule read_repeat(rule item) {
    const std::size_t start = place();
    if (skip_sign("*")) return g_.repeat(item);
    if (skip_sign("+")) return g_.repeat(item, 1);
    if (skip_sign("?")) return g_.optional(item);
    const bool has_braces = skip_sign("{");
    if (!has_braces && !skip_sign("~")) return item;
    const std::uint64_t min = read_number();
    std::uint64_t max = min;
    if (skip_sign(has_braces ? "," : "..")) max = rest_.starts_with('}') ? grammar::unbounded : read_number();
    if (min > max || (has_braces && !skip_sign("}")))
      refuse_at(start, "a malformed count", "write ~ 2 or ~ 2..5");
    return g_.repeat(item, min, max);
  }

  /// As in Python, an unknown escape keeps its backslash.
  std::vector<std::int32_t> read_string() {
    const std::size_t start = place();
    if (!skip("\"")) refuse_at(start, "a range without its end", R"(write "a".."z")");
    std::vector<std::int32_t> codes;
    while (!skip("\"")) {
      const std::size_t escape = place();
      codes.push_back(read_character(start));
      if (codes.back() == '\\' && next_is_among("xuUtrnf\\\""))
        codes.back() = skip("f") ? '\f' : read_escape(start, escape);
    }
    return codes;
  }

  rule read_string_or_range() {
    const std::size_t start = place();
    const std::vector<std::int32_t> codes = read_string();
    const bool ignores_case = skip("i");
    skip_space();
    if (skip_sign("..")) {
      const std::vector<std::int32_t> last = read_string();
      skip_space();
      if (codes.size() != 1 || last.size() != 1 || last < codes)
        refuse_at(start, "a malformed range", R"(write "a".."z")");
      return characters_.one_of({{codes.front(), last.front()}});
    }
    std::vector<rule> parts;
    for (const std::int32_t code : codes) {
      const character_set own{{code, code}};
      parts.push_back(characters_.one_of(ignores_case ? in_either_case(own) : own));
    }
    return g_.sequence(std::move(parts));
  }

  rule read_regex() {
    const std::size_t start = place();
    skip("/");
    while (!skip("/"))
      if (read_character(start) == '\\') read_character(start);
    const std::string_view regex = text_.substr(start + 1, place() - start - 2);
    regex_options options{.is_javascript = false, .is_terminal = true};
    for (; next_is_among("imslux"); rest_.remove_prefix(1)) {
      if (next_is_among("mlx")) refuse_at(place(), "a flag other than i, s and u", "do without it");
      options.ignores_case = options.ignores_case || rest_.front() == 'i';
      options.dot_is_any = options.dot_is_any || rest_.front() == 's';
    }
    skip_space();
    try {
      return compile_regex(characters_, regex, options);
    } catch (const usage_error& problem) {
      refuse_at(start, "a bad regex", problem.what());
    }
  }

  rule gap_ = g_.declare();  ///< Any number of `ignored_`.
  std::vector<rule> ignored_;
  std::set<std::pair<std::string_view, std::string_view>> imports_;
  bool in_terminal_ = false;
};

}  // namespace

rule compile_lark(character_rules& characters, std::string_view text) {
  return lark_parser(characters, text).start();
}

}  // namespace strata::detail
