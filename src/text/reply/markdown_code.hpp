#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace strata::detail {

/// A streaming CommonMark tracker, used to tell real tool calls from quoted examples. It reports whether the
/// current position is inside a code fence, indented code, a block quote, a code span, or HTML's `<pre>` or
/// `<code>`.
///
/// It is more lenient than CommonMark, as models are untidy: a fence that names a language may open in the
/// middle of a line, and a fence in a list item continues over lines that lack the item's indentation.
class markdown_code {
 public:
  /// The context of a tool-call tag. `after_backticks` (on the same line) and `below_backticks` (on a later
  /// line) are undecided: backticks open a code span only if matching ones close it later. The same goes for
  /// an HTML element that opens in the middle of a line, which the text may merely be mentioning.
  enum class place { prose, quoted, after_backticks, below_backticks };
  enum class span_end { not_yet, closed, never_closed };

  void push(char byte);

  /// Returns the context that a tag would have at the current position.
  place place_of_tag() const;

  /// Whether a tag here would be quoted only because it goes on from a line of a block quote or of indented
  /// code, rather than having a `>` or an indentation of its own.
  bool tag_trails_quote() const;

  /// Records that the next tag is treated as quoted. If it is inside a code span, everything up to the end of
  /// that span is quoted too.
  void quote_tag();
  /// Whether the code span that was open at the last `quote_tag` has since been closed or abandoned.
  span_end end_of_span() const { return span_end_; }
  /// Treats the backticks of the open code span as plain text or, if there is no such span, the open HTML
  /// elements.
  void drop_span();

  /// Resets the state to that at the start of a paragraph's continuation line.
  void restart();

 private:
  enum class follower { line_end, text, tag };
  enum class line_kind { unknown, prose, code, fence_opening };

  /// A run of consecutive backticks or tildes.
  struct run {
    char mark = 0;
    std::size_t length = 0;
  };

  struct span {
    std::size_t backticks = 0;
    std::size_t bytes = 0;
    bool is_one_word = true;
    bool on_first_line = true;
    bool holds_tag = false;
    bool is_fence = false;
    /// Lengths of other unclosed backtick runs, which are spans if this one is not.
    std::vector<std::size_t> inner;
  };

  /// An open `<pre>` or `<code>`.
  struct element {
    std::string name;
    bool starts_line = false;
    bool is_block = false;  ///< Like a fence, it quotes what follows even if it is never closed.
    bool is_empty = true;
    bool ends_line = false;
    bool on_first_line = true;  ///< Or its tag ended that line, which a mention seldom does.
    bool holds_tag = false;
  };

  struct html_tag {
    std::string text;  ///< The tag so far, from its `<`. Empty outside a tag.
    bool in_prose = false;
    bool starts_line = false;
  };

  void read_markdown(char byte);
  void read_html(char byte);
  void end_html_tag();
  bool is_quoted_by_block() const;
  void prepare_for_tag();
  void read_head(follower next);
  std::size_t skip_containers(std::string_view& head, bool ends_line) const;
  void read_head_in_fence(std::string_view head, follower next);
  void read_blocks(std::string_view head, std::size_t matched, bool ends_line);
  void read_inline(char byte);
  void end_backticks();
  void end_span(span_end how);
  void end_paragraph();
  void end_line();

  std::string head_;  ///< The start of the line, while it may still be block markup. Tabs are expanded.
  line_kind line_ = line_kind::unknown;
  /// Open containers: a list item's indentation, or 0 for a block quote.
  std::vector<std::size_t> containers_;
  bool in_paragraph_ = false;
  run fence_;
  span span_;
  span_end span_end_ = span_end::not_yet;
  std::size_t backticks_ = 0;  ///< The length of the run of backticks that ends at the last byte.
  char before_backticks_ = 0;
  bool escaped_ = false;
  html_tag html_tag_;
  std::vector<element> elements_;  ///< The open `<pre>` and `<code>` elements, outermost first.
};

}  // namespace strata::detail
