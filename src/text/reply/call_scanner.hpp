#pragma once

// Finds the tool calls in a reply's text.

#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "call_reader.hpp"
#include "markdown_code.hpp"
#include "marker_search.hpp"
#include "tags.hpp"

namespace strata::detail {

/// Splits streamed text into plain text and tool calls. It recognises the JSON and `<function=...>` syntaxes
/// besides the model's own, because models mix them up. The grammar constrains only the model's own syntax,
/// so a strict tool is accepted only in that one. A call inside Markdown code or a block quote is an example
/// rather than a real call, and is reported as text. So is one that a sentence merely mentions.
class call_scanner final : private call_listener {
 public:
  /// `rules` must outlive the scanner.
  explicit call_scanner(const call_rules& rules) : rules_(rules) {}
  call_scanner(const call_scanner&) = delete;
  call_scanner& operator=(const call_scanner&) = delete;

  /// Feeds in the start of a continued reply, which the prompt already contains. It yields no pieces, but a
  /// code block that it leaves open makes a later call count as quoted text.
  void continue_from(std::string_view text);
  void push(char byte);
  void finish(bool whole);

  /// Removes and returns the pieces found so far.
  std::vector<reply_piece> take() { return std::exchange(pieces_, {}); }
  /// Whether all the input so far, apart from white space, has been reported rather than held back.
  bool is_visible() const {
    return !lookahead_ && !trial_ && !reader_ && opening_.empty() && tags_.holds_nothing();
  }
  /// Whether a tool call that began here would be inside Markdown code, judging by the text so far.
  bool is_in_code() const;

 private:
  /// Which tool names the current call may use: any name, only declared tools, or only non-strict declared
  /// tools.
  enum class reach { any_name, known_tools, lenient_tools };

  /// Buffers the text from a call's tag onwards when an unclosed backtick precedes the tag, until it is known
  /// whether that backtick opened a code span.
  struct lookahead {
    std::string held;
    markdown_code code;
    /// Finds the calls in `held`. Backticks inside a call cannot close the span.
    std::unique_ptr<call_scanner> calls;
  };

  /// Why a call may be only an example, and so what must follow it if it is to count.
  enum class doubt {
    mid_sentence,  ///< It begins in the middle of a sentence, and must end its line.
    after_quote,   ///< It is directly below a quoted line, and must end the reply.
    untagged,      ///< It is JSON without an opening tag, and must have a closing one or no text around it.
  };

  /// Buffers a doubtful call until it is known what follows it.
  struct trial {
    doubt why;
    std::string held;
    std::unique_ptr<call_scanner> calls;  ///< Finds where the calls in `held` end.
  };

  static std::vector<std::string_view> tags_for(const reply_markup& markup);

  bool begin_call(const std::string& name) override;
  call_writer& writer() override { return call_; }

  void read_text(char byte);
  void read_tag(std::string_view tag);
  bool may_trail_quote() const;
  void open_call(std::string_view tag, reach names);
  std::unique_ptr<call_scanner> make_inner_scanner() const;
  void start_trial(doubt why, reach names, std::string_view text);
  void try_byte(char byte);
  void end_trial(std::string_view text, std::string_view tag);
  bool passes(doubt why, std::string_view calls, bool is_last) const;
  void look_ahead(char byte);
  void end_lookahead(bool is_quoted);
  void read_after_opener(char byte);
  void read_call(char byte);
  bool may_start_bare_json() const;
  bool is_mid_sentence() const;
  void add_text(std::string_view text);

  const call_rules& rules_;
  std::vector<reply_piece> pieces_;
  marker_search tags_{tags_for(rules_.markup)};
  std::string space_;    ///< Held-back white space, which is dropped if a tool call follows.
  std::string opening_;  ///< An opening tag and the white space after it, held back until a call begins.
  std::unique_ptr<call_reader> reader_;
  reach reach_ = reach::any_name;
  call_writer call_{pieces_};
  bool has_text_ = false;
  bool has_calls_ = false;
  bool after_call_ = false;
  bool at_line_start_ = true;
  bool follows_markdown_ = rules_.may_quote;
  markdown_code code_;
  std::unique_ptr<lookahead> lookahead_;
  std::unique_ptr<trial> trial_;
  /// Set while the calls of a trial are read, to the names that they may use.
  std::optional<reach> tried_;
  std::string last_text_;             ///< The last few bytes of text, without white space.
  bool after_quoted_opener_ = false;  ///< Only white space has followed an opening tag that was quoted.
};

}  // namespace strata::detail
