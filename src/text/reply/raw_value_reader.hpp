#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "call_writer.hpp"

namespace strata::detail {

/// Returns the name in a tag such as `<function=NAME>`, without any quotes around it.
std::string name_in(std::string_view tag);

/// Reads one argument whose value is raw text between tags, as in `<parameter=KEY>` and GLM's `<arg_value>`,
/// and reports it as JSON. It streams the value once that can only be a string.
///
/// Raw text has no escapes, so a closing tag ends the value only if more of the call's markup follows. Models
/// also omit, misname or double that tag. Such slips are repaired, unless the tool is strict or the value has
/// already contained such markup as text.
///
/// A value may also quote a whole call. The tags that close the quoted one are then text, unless the reply
/// ends with them, or an argument follows that the real call still lacks.
class raw_value_reader {
 public:
  /// `syntax` is `tagged_parameters` or `key_value`.
  raw_value_reader(call_writer& call, call_syntax syntax, const std::string& key);

  /// Consumes one byte. Once the value has ended, returns the bytes that were consumed after it.
  std::optional<std::string> push(char byte);
  /// The same, for the end of the reply. Returns nothing if the value broke off.
  std::optional<std::string> finish(bool whole);

 private:
  void start();
  std::optional<std::string> end_tag();
  bool is_markup(std::string_view tag) const;
  bool is_closer(std::string_view tag) const;
  bool doubles_closer(std::string_view tag) const;
  bool closes_quoted_call(std::string_view tag) const;
  bool follows_value(std::string_view tag) const;
  bool opens_awaited_argument(std::string_view tag) const;
  std::string end_value();
  void release_closers();
  void add(std::string_view text);
  bool is_surely_string() const;

  call_writer* call_;
  bool is_tagged_;
  std::string key_;
  json_kinds kinds_;
  bool repairs_;
  bool started_ = false;
  /// Whether the text so far ends with the tag that comes before a value, in a call that it quotes.
  bool after_quoted_name_ = false;
  bool in_quoted_value_ = false;
  std::string_view line_break_;  ///< The one after the opening tag, if any. It is not part of the value.

  // What is held back, in this order, because the value may end before it.
  std::string before_closers_;  ///< White space.
  std::string closers_;         ///< A closing tag, and any repetitions of it.
  std::string space_;
  std::string tag_;  ///< An unfinished tag.

  std::string text_;  ///< The value so far, while its type is undecided.
  bool streaming_ = false;
};

}  // namespace strata::detail
