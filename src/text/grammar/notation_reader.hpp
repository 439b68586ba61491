#pragma once

// What the parsers of GBNF and of Lark share: a cursor in the grammar's text, errors that give its line and
// column, and the rules' names.

#include <map>
#include <string_view>

#include "value_rules.hpp"

namespace strata::detail {

class notation_reader {
 protected:
  static constexpr int max_depth = 64;

  struct named_rule {
    rule id = grammar::nothing;
    std::size_t place = 0;  ///< The offset of its definition, or else of its first use.
    bool is_defined = false;
  };

  notation_reader(character_rules& characters, std::string_view text);

  std::size_t place() const { return text_.size() - rest_.size(); }
  bool skip(std::string_view text);
  bool next_is_among(std::string_view bytes) const;

  /// Throws a `usage_error`. Any of the grammar's own text in `cause` must be in double quotes, which keeps
  /// it out of the server's log.
  [[noreturn]] void refuse_at(std::size_t offset, std::string_view cause, std::string_view cure) const;
  /// Refuses a group that starts at `offset`, inside `depth` others, if that is too deep.
  void check_depth(std::size_t offset, int depth) const;

  /// Reads a name, which consists of `letters`.
  std::string_view read_name(std::string_view letters);
  /// Declares the rule if this is its first use. `name` must be a part of the grammar's text.
  named_rule& rule_named(std::string_view name);

  std::uint64_t read_count();
  /// Reads one character of the string or class that began at `start`.
  std::int32_t read_character(std::size_t start);
  /// Reads the rest of the escape that began at `escape`: `\n`, `\r`, `\t`, a code point such as `\xHH`, or
  /// another character, which stands for itself.
  std::int32_t read_escape(std::size_t start, std::size_t escape);

  /// Refuses undefined rules and left recursion. Returns the rule called `name`, if there is one.
  std::optional<rule> finish(std::string_view name);

  character_rules& characters_;
  grammar& g_;
  std::string_view text_, rest_;

 private:
  std::int32_t read_code(std::size_t digits, std::size_t escape);

  std::map<std::string_view, named_rule> names_;
};

}  // namespace strata::detail
