#pragma once

#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "call_reader.hpp"
#include "markdown_code.hpp"
#include "marker_search.hpp"
#include "tags.hpp"

namespace strata::detail {

/// What the rules of a reply say about reading its calls.
struct call_rules {
  struct tool {
    parameter_kinds parameters;
    bool strict = false;
  };

  explicit call_rules(const reply_rules& rules);

  call_syntax syntax;
  bool parallel;
  bool answer_is_json;  ///< Then calls come first or not at all: its strings may spell anything.
  bool may_quote;       ///< A reply that is held to calls or to JSON is not Markdown.
  bool has_strict_tool = false;
  std::map<std::string, tool> tools;  ///< Only those that may be called.
};

/// Divides text into plain text and calls. It reads every syntax whichever the model's own is, since models
/// mix them up. A grammar guards only the model's own, so a strict tool must be called in that. A call
/// in Markdown code or a block quote is only quoted, and so is text.
class call_scanner final : private call_listener {
 public:
  /// `rules` must outlive the scanner.
  explicit call_scanner(const call_rules& rules) : rules_(rules) {}
  call_scanner(const call_scanner&) = delete;
  call_scanner& operator=(const call_scanner&) = delete;

  /// Reads the text that the reply goes on from, only to follow its Markdown.
  void continue_from(std::string_view text);
  void push(char byte);
  void finish(bool whole);

  /// Gives up the pieces found so far.
  std::vector<reply_piece> take() { return std::exchange(pieces_, {}); }
  /// Whether nothing is held back but white space.
  bool is_visible() const { return !lookahead_ && !reader_ && opening_.empty() && tags_.holds_nothing(); }
  /// Whether a call that began now would be quoted, as far as can be told yet.
  bool is_in_code() const;

 private:
  /// Which tools the call being read may name.
  enum class reach { any_name, known_tools, lenient_tools };

  /// What comes from a tag on, while the backticks before the tag may yet be closed.
  struct lookahead {
    std::string held;
    markdown_code code;
    std::unique_ptr<call_scanner> calls;  ///< Finds the calls in `held`, whose own backticks close nothing.
  };

  bool begin_call(const std::string& name) override;
  void add_arguments(std::string_view json) override;
  void end_call(bool whole) override;
  json_kinds kinds_of(const std::string& parameter) const override;

  void read_text(char byte);
  void read_tag(std::string_view tag);
  void look_ahead(char byte);
  void end_lookahead(bool is_quoted);
  void read_after_opener(char byte);
  void read_call(char byte);
  bool may_start_bare_json() const;
  void add_text(std::string_view text);

  const call_rules& rules_;
  std::vector<reply_piece> pieces_;
  marker_search tags_{{tags::call, tags::call_list, tags::python, tags::function, tags::call_end}};
  std::string space_;    ///< White space, which is dropped if a call comes next.
  std::string opening_;  ///< An opening tag and the white space after it, until a call begins.
  std::unique_ptr<call_reader> reader_;
  reach reach_ = reach::any_name;
  const call_rules::tool* tool_ = nullptr;  ///< Of the current call, if it is known.
  bool has_text_ = false;
  bool has_calls_ = false;
  bool after_call_ = false;
  bool at_line_start_ = true;
  bool follows_markdown_ = rules_.may_quote;
  markdown_code code_;
  std::unique_ptr<lookahead> lookahead_;
  std::string arguments_;  ///< Of the current call, so far.
};

}  // namespace strata::detail
