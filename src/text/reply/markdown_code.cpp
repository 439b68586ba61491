#include "markdown_code.hpp"

#include <algorithm>
#include <cctype>
#include <utility>

#include "strata/core/strings.hpp"

namespace strata::detail {
namespace {

constexpr std::size_t shortest_fence = 3;
constexpr std::size_t code_indent = 4;
constexpr std::size_t longest_head = 256;
constexpr std::size_t longest_html_tag = 256;
constexpr std::size_t most_elements = 16;
constexpr std::size_t block_quote = 0;
constexpr std::string_view digits = "0123456789";
constexpr std::string_view markup = " >-+*.)0123456789`~#=_";

std::size_t leading(std::string_view text, std::string_view bytes) {
  return std::min(text.find_first_not_of(bytes), text.size());
}

std::size_t indent_of(std::string_view text) { return leading(text, " "); }

bool skip_quote_marker(std::string_view& head) {
  const std::size_t indent = indent_of(head);
  if (indent >= code_indent || !head.substr(indent).starts_with('>')) return false;
  head.remove_prefix(indent + 1);
  if (head.starts_with(' ')) head.remove_prefix(1);
  return true;
}

/// If the line prefix `head` starts a list item, returns the indentation of the item's contents. Otherwise
/// returns 0.
std::size_t item_indent(std::string_view head, bool ends_line, bool interrupts_paragraph) {
  const std::size_t indent = indent_of(head);
  head.remove_prefix(indent);
  const std::size_t number = leading(head, digits);
  if (indent >= code_indent || leading(head.substr(number), number > 0 ? ".)" : "-+*") != 1) return 0;
  const std::size_t gap = indent_of(head.substr(number + 1));
  const bool is_empty = ends_line && number + 1 + gap == head.size();
  if (gap == 0 && !is_empty) return 0;
  if (interrupts_paragraph && (is_empty || (number > 0 && head.substr(0, number) != "1"))) return 0;
  return indent + number + 1 + (is_empty || gap > code_indent ? 1 : gap);
}

/// Whether `line` is a thematic break such as `***`, or the underline of a setext heading.
bool is_rule(std::string_view line, bool below_paragraph) {
  if (indent_of(line) >= code_indent) return false;
  line = trimmed(line);
  if (line.empty()) return false;
  const char mark = line.front();
  const auto marks = static_cast<std::size_t>(std::ranges::count(line, mark));
  if (below_paragraph && marks == line.size() && (mark == '=' || mark == '-')) return true;
  return leading(line, "-*_") > 0 && marks >= 3 && leading(line, std::string{mark, ' '}) == line.size();
}

}  // namespace

void markdown_code::push(char byte) {
  if (byte == '\r') return;
  const bool starts_line = byte == '<' && line_ == line_kind::unknown && trimmed(head_).empty();
  const bool is_escaped = escaped_;
  read_markdown(byte);
  if (byte == '<')
    html_tag_ = {"", line_ == line_kind::prose && span_.backticks == 0 && !is_escaped, starts_line};
  read_html(byte);
}

void markdown_code::read_html(char byte) {
  for (element& open : elements_) {
    if (byte == '\n' && open.is_empty) open.ends_line = true;
    if (byte == '\n' && !open.ends_line) open.on_first_line = false;
    open.is_block = open.is_block || (open.starts_line && open.ends_line);
    open.is_empty = open.is_empty && is_white_space(byte);
  }
  std::string& tag = html_tag_.text;
  if (tag.empty() && byte != '<') return;
  tag += static_cast<char>(std::tolower(static_cast<unsigned char>(byte)));
  if (byte == '>') end_html_tag();
  if (byte == '>' || tag.size() > longest_html_tag) tag.clear();
}

void markdown_code::end_html_tag() {
  const std::string_view tag = html_tag_.text;
  const bool closes = tag.starts_with("</");
  std::string_view name = tag.substr(closes ? 2 : 1);
  name = name.substr(0, name.find_first_of(" \t\n>"));
  if ((name != "pre" && name != "code") || tag.ends_with("/>")) return;
  if (!closes) {
    const bool starts_line = html_tag_.starts_line;
    if (html_tag_.in_prose && elements_.size() < most_elements)
      elements_.push_back({std::string(name), starts_line, starts_line && name == "pre"});
    return;
  }
  const auto last = std::find_if(elements_.rbegin(), elements_.rend(),
                                 [&](const element& open) { return open.name == name; });
  if (last == elements_.rend()) return;
  const auto first = std::prev(last.base());
  if (std::ranges::any_of(first, elements_.end(), &element::holds_tag)) span_end_ = span_end::closed;
  if (first->is_block) {  // The element's contents were not Markdown, so forget any fence or span in them.
    fence_ = {};
    span_ = {};
    line_ = line_kind::prose;
  }
  elements_.erase(first, elements_.end());
}

void markdown_code::read_markdown(char byte) {
  if (line_ == line_kind::unknown) {
    if (head_.size() < longest_head && (byte == '\t' || markup.find(byte) != std::string_view::npos)) {
      head_.append(byte == '\t' ? code_indent - head_.size() % code_indent : 1, byte == '\t' ? ' ' : byte);
      return;
    }
    read_head(byte == '\n' ? follower::line_end : follower::text);
  }
  if (byte == '\n') {
    end_line();
  } else {
    read_inline(byte);
  }
}

markdown_code::place markdown_code::place_of_tag() const {
  markdown_code now = *this;
  now.prepare_for_tag();
  if (now.is_quoted_by_block() || std::ranges::any_of(elements_, &element::holds_tag)) return place::quoted;
  const span& open = now.span_;
  if (open.backticks == 0 && elements_.empty()) return place::prose;
  if (open.backticks == 0)
    return std::ranges::any_of(elements_, &element::on_first_line) ? place::after_backticks
                                                                   : place::below_backticks;
  if (open.holds_tag || open.is_fence || (open.on_first_line && open.bytes == 0)) return place::quoted;
  return open.on_first_line ? place::after_backticks : place::below_backticks;
}

bool markdown_code::tag_trails_quote() const {
  markdown_code now = *this;
  now.prepare_for_tag();
  return head_.empty() && now.is_quoted_by_block() && now.fence_.length == 0 && now.span_.backticks == 0 &&
         elements_.empty();
}

bool markdown_code::is_quoted_by_block() const {
  return line_ != line_kind::prose || std::ranges::count(containers_, block_quote) > 0 ||
         std::ranges::any_of(elements_, &element::is_block);
}

void markdown_code::quote_tag() {
  prepare_for_tag();
  span_.holds_tag = span_.backticks > 0;
  if (!span_.holds_tag && !elements_.empty() && !is_quoted_by_block()) elements_.back().holds_tag = true;
  span_end_ = span_end::not_yet;
}

void markdown_code::drop_span() {
  prepare_for_tag();
  if (span_.backticks == 0) elements_.clear();
  span_ = {};
}

void markdown_code::restart() {
  *this = {};
  in_paragraph_ = true;
}

void markdown_code::prepare_for_tag() {
  if (line_ == line_kind::unknown) read_head(follower::tag);
  // Backticks between a space and a tag are taken to open a new code span, rather than to close one that a
  // stray backtick opened earlier.
  if (backticks_ > 0 && before_backticks_ == ' ') span_ = {};
  end_backticks();
}

void markdown_code::read_head(follower next) {
  const std::string whole = std::exchange(head_, {});
  std::string_view head = whole;
  line_ = line_kind::prose;
  if (span_.is_fence) {
    for (const char byte : head) read_inline(byte);
    return;
  }
  const std::size_t matched = skip_containers(head, next == follower::line_end);
  const auto unmatched = containers_.begin() + static_cast<std::ptrdiff_t>(matched);
  if (fence_.length > 0 && std::find(unmatched, containers_.end(), block_quote) == containers_.end()) {
    read_head_in_fence(matched < containers_.size() ? trimmed(head) : head, next);
  } else {
    fence_ = {};
    read_blocks(head, matched, next == follower::line_end);
  }
}

/// Strips the prefixes of the open list items and block quotes from `head`. Returns how many of those
/// containers continue on this line.
std::size_t markdown_code::skip_containers(std::string_view& head, bool ends_line) const {
  std::size_t matched = 0;
  for (const std::size_t indent : containers_) {
    const bool is_blank = ends_line && indent_of(head) == head.size();
    if (indent == block_quote ? !skip_quote_marker(head) : !is_blank && indent_of(head) < indent) break;
    head.remove_prefix(std::min(indent, head.size()));
    ++matched;
  }
  return matched;
}

void markdown_code::read_head_in_fence(std::string_view head, follower next) {
  const std::string_view marks = trimmed(head);
  const bool closes = next != follower::text && indent_of(head) < code_indent &&
                      marks.size() >= fence_.length && leading(marks, {&fence_.mark, 1}) == marks.size();
  if (closes) {
    fence_ = {};
  } else {
    line_ = line_kind::code;
  }
}

void markdown_code::read_blocks(std::string_view head, std::size_t matched, bool ends_line) {
  const auto start_block = [&] {
    containers_.resize(matched);
    end_paragraph();
  };
  while (true) {
    const bool below_paragraph = in_paragraph_ && matched == containers_.size();
    if (ends_line && (trimmed(head).empty() || is_rule(head, below_paragraph))) return start_block();
    const std::size_t indent = item_indent(head, ends_line, below_paragraph);
    if (indent == 0 && !skip_quote_marker(head)) break;
    head.remove_prefix(std::min(indent, head.size()));
    start_block();
    containers_.push_back(indent);
    ++matched;
  }

  const bool is_indented = indent_of(head) >= code_indent;
  head.remove_prefix(indent_of(head));
  const std::size_t backticks = leading(head, "`");
  const std::size_t marks = std::max(backticks, leading(head, "~"));
  const std::size_t hashes = leading(head, "#");
  const bool closes_span = span_.holds_tag && backticks == span_.backticks;
  if (is_indented && !in_paragraph_) {
    start_block();
    line_ = line_kind::code;
  } else if (!is_indented && marks >= shortest_fence && !closes_span) {
    start_block();
    line_ = line_kind::fence_opening;
    fence_ = {head.front(), marks};
    head.remove_prefix(marks);
  } else if (!is_indented && hashes > 0 && head.substr(hashes).starts_with(' ')) {
    start_block();
  } else if (!in_paragraph_) {
    // Start a paragraph. If one were open, this line would continue it inside all its containers, even those
    // whose markers are missing (CommonMark's "lazy continuation").
    start_block();
    in_paragraph_ = true;
  }
  for (const char byte : head) read_inline(byte);
}

void markdown_code::read_inline(char byte) {
  // A fence's info string cannot contain a backtick, so the opening run was a code span after all.
  if (line_ == line_kind::fence_opening && byte == '`' && fence_.mark == '`') {
    span_ = {.backticks = std::exchange(fence_, {}).length, .bytes = 1, .is_one_word = false};
    line_ = line_kind::prose;
    in_paragraph_ = true;
  }
  if (line_ != line_kind::prose) return;
  const bool is_escaped = std::exchange(escaped_, false);
  if (byte == '`' && !is_escaped) {
    ++backticks_;
    return;
  }
  end_backticks();
  escaped_ = byte == '\\' && !is_escaped && span_.backticks == 0;
  before_backticks_ = byte;
  ++span_.bytes;
  span_.is_one_word = span_.is_one_word && std::isalnum(static_cast<unsigned char>(byte)) != 0;
}

void markdown_code::end_backticks() {
  const std::size_t length = std::exchange(backticks_, 0);
  if (length == 0) return;
  if (span_.backticks == 0) {
    span_ = {.backticks = length};
    return;
  }
  const auto inner = std::ranges::find(span_.inner, length);
  if (length == span_.backticks || (span_.holds_tag && inner != span_.inner.end())) {
    end_span(span_end::closed);
  } else if (inner != span_.inner.end()) {
    span_.inner.erase(inner, span_.inner.end());
  } else if (!span_.holds_tag) {
    span_.inner.push_back(length);
  }
}

void markdown_code::end_span(span_end how) {
  if (span_.holds_tag && span_end_ == span_end::not_yet) span_end_ = how;
  span_ = {};
}

void markdown_code::end_paragraph() {
  end_span(span_end::never_closed);
  in_paragraph_ = false;
}

void markdown_code::end_line() {
  end_backticks();
  if (span_.backticks >= shortest_fence && span_.on_first_line && span_.is_one_word && span_.bytes > 0)
    span_.is_fence = true;
  if (!in_paragraph_ && !span_.is_fence) end_paragraph();
  span_.on_first_line = escaped_ = false;
  before_backticks_ = 0;
  line_ = line_kind::unknown;
}

}  // namespace strata::detail
