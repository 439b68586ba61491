#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace strata::detail {

/// Follows CommonMark byte by byte, to tell whether it is inside a fence, indented code, a block quote or a
/// code span, or inside HTML's `<pre>` or `<code>`.
///
/// Models are less tidy than CommonMark asks. So a fence may also open after other text if it names a
/// language, and a fence in a list goes on over lines that lack the list's indentation.
class markdown_code {
 public:
  /// Where a tag would be. Backticks are a span only if others close it, which is not known until later.
  /// So it is with an HTML element that opens amid text, which may only be mentioned.
  enum class place { prose, quoted, after_backticks, below_backticks };
  enum class span_end { not_yet, closed, never_closed };

  void push(char byte);

  /// The place of a tag that came next.
  place place_of_tag() const;

  /// Notes that a quoted tag comes next. If it is in a span, so is all that follows until the span ends.
  void quote_tag();
  /// What became of the span at the last `quote_tag`.
  span_end end_of_span() const { return span_end_; }
  /// Takes the backticks of the open span, or else the open elements, for plain text.
  void drop_span();

  /// Starts afresh, as on a paragraph's second line.
  void restart();

 private:
  enum class follower { line_end, text, tag };
  enum class line_kind { unknown, prose, code, fence_opening };

  /// Backticks or tildes in a row.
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
    std::vector<std::size_t> inner;  ///< Open runs of other lengths, which are spans if this is not.
  };

  /// An open `<pre>` or `<code>`.
  struct element {
    std::string name;
    bool starts_line = false;
    bool is_block = false;  ///< It quotes what follows even if it is never closed, as a fence does.
    bool is_empty = true;
    bool ends_line = false;
    bool on_first_line = true;  ///< Or its tag ended that line, which a mention seldom does.
    bool holds_tag = false;
  };

  struct html_tag {
    std::string text;  ///< From its `<` on. Empty outside a tag.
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

  std::string head_;  ///< The start of the line, for as long as it may be markup. Tabs are expanded.
  line_kind line_ = line_kind::unknown;
  std::vector<std::size_t> containers_;  ///< For a list item its indentation, and for a block quote 0.
  bool in_paragraph_ = false;
  run fence_;
  span span_;
  span_end span_end_ = span_end::not_yet;
  std::size_t backticks_ = 0;  ///< In a row, up to the last byte.
  char before_backticks_ = 0;
  bool escaped_ = false;
  html_tag html_tag_;
  std::vector<element> elements_;  ///< The outermost first.
};

}  // namespace strata::detail
