#pragma once

#include <optional>
#include <set>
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
/// A value may also quote a call, or some of its arguments. Each quoted value then takes one closing tag, as
/// text. If the reply ends before the real value has got its own, some quoted value was unfinished. The
/// reader then goes back to the first place where the real call could go on, or gives up if there are
/// several.
class raw_value_reader {
 public:
  /// `syntax` is `tagged_parameters` or `key_value`.
  raw_value_reader(call_writer& call, call_syntax syntax, const std::string& key);

  /// Consumes one byte. Once the value has ended, returns the bytes that were consumed after it.
  std::optional<std::string> push(char byte);
  /// The same, for the end of the reply. Returns nothing if the value broke off, or if its end is in doubt.
  std::optional<std::string> finish(bool whole);

 private:
  /// What the text so far ends with.
  enum class lead {
    other,
    name,   ///< The tag that comes before a value's opening tag.
    opener  ///< An opening tag that starts a line.
  };

  /// A quoted closing tag that is followed by an argument that the real call still lacks.
  struct possible_end {
    std::string last_text;  ///< The end of the value, if it ends here.
    std::string rest;       ///< The bytes that then follow it.
    std::string held{};     ///< The text that the value gains if it does not end here.
  };

  void start();
  std::optional<std::string> end_tag();
  bool is_markup(std::string_view tag) const;
  bool is_closer(std::string_view tag) const;
  bool doubles_closer(std::string_view tag) const;
  bool closes_quoted_call(std::string_view tag) const;
  bool follows_value(std::string_view tag) const;
  bool opens_awaited_argument(std::string_view tag) const;
  void note_possible_end(const std::string& tag);
  void count_quotes(std::string_view tag, bool follows_quoted_value);
  std::string last_space() const;
  void report_end(std::string_view last_text);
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
  bool is_empty_ = true;
  std::string_view line_break_;  ///< The one after the opening tag, if any. It is not part of the value.

  lead lead_ = lead::other;
  int open_quotes_ = 0;  ///< The quoted values that have not ended.
  std::optional<possible_end> possible_end_;
  /// The quoted opening tags seen so far that name an argument which the real call still lacks.
  std::set<std::string> quoted_openers_;
  /// Whether the value has several places where it could end, should a quoted value be unfinished.
  bool is_ambiguous_ = false;

  // What is held back, in this order, because the value may end before it.
  std::string before_closers_;  ///< White space.
  std::string closers_;         ///< A closing tag, and any repetitions of it.
  std::string space_;
  std::string tag_;  ///< An unfinished tag.

  std::string text_;  ///< The value so far, while its type is undecided.
  bool streaming_ = false;
};

}  // namespace strata::detail
