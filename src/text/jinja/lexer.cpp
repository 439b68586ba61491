#include "lexer.hpp"

#include <algorithm>
#include <charconv>

#include "../unicode.hpp"
#include "strings.hpp"

namespace strata::detail::jinja {
namespace {

constexpr auto npos = std::string_view::npos;

constexpr std::string_view symbols[] = {"//", "**", "==", "!=", "<=", ">=", "+", "-", "*", "/", "%", "~", "<",
                                        ">",  "=",  ".",  ":",  "|",  ",",  "(", ")", "[", "]", "{", "}"};

/// Converts every line ending to "\n" and drops a final one, as Jinja does.
std::string normalise_lines(std::string_view source) {
  std::string text;
  for (std::size_t at = 0; at < source.size(); ++at) {
    if (!source.substr(at).starts_with("\r\n")) text += source[at] == '\r' ? '\n' : source[at];
  }
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

bool skip(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

void skip_space(std::string_view& text) { text.remove_prefix(leading_space(text)); }

bool digit_at(std::string_view text, std::size_t at) {
  return at < text.size() && text[at] >= '0' && text[at] <= '9';
}

/// If `text` starts with the tag `{% word %}`, returns its length up to the closing `%}`. Otherwise returns
/// 0.
std::size_t bare_tag(std::string_view text, std::string_view word) {
  std::string_view rest = text;
  if (!skip(rest, "{%-") && !skip(rest, "{%+") && !skip(rest, "{%")) return 0;
  skip_space(rest);
  if (!skip(rest, word)) return 0;
  skip_space(rest);
  return rest.starts_with("%}") || rest.starts_with("-%}") || rest.starts_with("+%}")
             ? text.size() - rest.size()
             : 0;
}

class lexer {
 public:
  explicit lexer(std::string_view source) : source_(source), rest_(source) {}

  std::vector<token> run() {
    while (!rest_.empty()) {
      read_text(next_tag());
      if (bare_tag(rest_, "raw") != 0) {
        read_raw();
      } else if (rest_.starts_with("{#")) {
        skip_comment();
      } else if (!rest_.empty()) {
        read_tag();
      }
    }
    emit(lexeme::end, "");
    return std::move(tokens_);
  }

 private:
  std::size_t position() const { return source_.size() - rest_.size(); }
  std::string_view read_since(std::size_t start) const { return source_.substr(start, position() - start); }

  int line() {
    const std::string_view passed = read_since(std::exchange(counted_, position()));
    line_ += static_cast<int>(std::count(passed.begin(), passed.end(), '\n'));
    return line_;
  }

  void emit(lexeme type, std::string_view text) { tokens_.push_back({type, std::string(text), line()}); }

  std::size_t next_tag() const {
    for (std::size_t at = rest_.find('{'); at < rest_.size() - 1; at = rest_.find('{', at + 1)) {
      if (rest_[at + 1] == '{' || rest_[at + 1] == '%' || rest_[at + 1] == '#') return at;
    }
    return rest_.size();
  }

  /// Reads `size` bytes of literal text, without any trailing white space that the following tag strips.
  void read_text(std::size_t size) {
    std::string_view text = rest_.substr(0, size);
    const std::string_view tag = rest_.substr(size, 3);
    if (tag.ends_with('-')) {
      text.remove_suffix(trailing_space(text));
    } else if (!tag.empty() && !tag.ends_with('+') && !tag.starts_with("{{")) {
      const std::size_t last_line = text.rfind('\n') + 1;
      const bool starts_line = last_line > 0 || position() == 0 || source_[position() - 1] == '\n';
      if (starts_line && trailing_space(text) >= text.size() - last_line) text = text.substr(0, last_line);
    }
    if (!text.empty()) emit(lexeme::text, text);
    rest_.remove_prefix(size);
  }

  /// If `closer` ("%}", "#}" or "}}") comes next, skips it and the white space that it strips, and returns
  /// true.
  bool skip_closer(std::string_view closer, bool trims_line_end) {
    std::string_view rest = rest_;
    const bool strips = skip(rest, "-");
    const bool keeps = !strips && closer != "}}" && skip(rest, "+");
    if (!skip(rest, closer)) return false;
    if (strips) skip_space(rest);
    if (trims_line_end && !keeps) skip(rest, "\n");
    rest_ = rest;
    return true;
  }

  void skip_opener() {
    rest_.remove_prefix(2);
    if (!skip(rest_, "-")) skip(rest_, "+");
  }

  void skip_comment() {
    skip_opener();
    const std::size_t end = rest_.find("#}");
    if (end == npos) fail_at_line(line(), "a comment is not closed");
    rest_.remove_prefix(end > 0 && (rest_[end - 1] == '-' || rest_[end - 1] == '+') ? end - 1 : end);
    skip_closer("#}", true);
  }

  void read_raw() {
    rest_.remove_prefix(bare_tag(rest_, "raw"));
    skip_closer("%}", false);
    std::size_t end = rest_.find("{%");
    while (end != npos && bare_tag(rest_.substr(end), "endraw") == 0) end = rest_.find("{%", end + 1);
    if (end == npos) fail_at_line(line(), "'raw' has no 'endraw'");
    read_text(end);
    rest_.remove_prefix(bare_tag(rest_, "endraw"));
    skip_closer("%}", true);
  }

  void read_tag() {
    const bool statement = rest_.starts_with("{%");
    emit(statement ? lexeme::statement_start : lexeme::output_start, rest_.substr(0, 2));
    const int first_line = line();
    const std::string_view closer = statement ? "%}" : "}}";
    skip_opener();
    open_braces_ = 0;
    for (skip_space(rest_); open_braces_ > 0 || !skip_closer(closer, statement); skip_space(rest_)) {
      if (rest_.empty()) fail_at_line(first_line, "a tag is not closed");
      read_token();
    }
    tokens_.push_back({lexeme::tag_end, std::string(closer), tokens_.back().line});
  }

  void read_token() {
    if (rest_[0] == '\'' || rest_[0] == '"') return read_string();
    if (digit_at(rest_, 0)) return read_number();
    if (rest_[0] == '_' || is_letter(first_character(rest_).code)) return emit(lexeme::name, read_word());
    for (const std::string_view symbol : symbols) {
      if (!skip(rest_, symbol)) continue;
      if (symbol == "{") ++open_braces_;
      if (symbol == "}") --open_braces_;
      return emit(lexeme::symbol, symbol);
    }
    fail_at_line(line(),
                 fmt::format("unexpected character {:?}", rest_.substr(0, first_character(rest_).size)));
  }

  std::string_view read_word() {
    const std::size_t start = position();
    while (!rest_.empty()) {
      const character next = first_character(rest_);
      if (next.code != '_' && !is_letter(next.code) && !is_digit(next.code)) break;
      rest_.remove_prefix(next.size);
    }
    const std::string_view word = read_since(start);
    if (word.size() > max_name_bytes)
      fail_at_line(line(), fmt::format("a name is over {} bytes", max_name_bytes));
    return word;
  }

  void skip_digits() {
    while (digit_at(rest_, 0) || (rest_.starts_with('_') && digit_at(rest_, 1))) rest_.remove_prefix(1);
  }

  /// Skips `marker` and the digits after it, if there are any.
  bool skip_number_part(std::string_view marker) {
    if (!digit_at(rest_, marker.size()) || !skip(rest_, marker)) return false;
    skip_digits();
    return true;
  }

  void read_number() {
    const std::size_t start = position();
    bool real = false;
    if (rest_.size() > 1 && rest_[0] == '0' && std::string_view("xXoObB").find(rest_[1]) != npos) {
      read_word();
    } else {
      skip_digits();
      // After a dot, read only an integer: `rows.0.1` is two subscripts, not 0.1.
      if (source_[start - 1] != '.') {
        real = skip_number_part(".");
        const std::string_view exponents[] = {"e", "e+", "e-", "E", "E+", "E-"};
        real |= std::any_of(std::begin(exponents), std::end(exponents),
                            [&](auto e) { return skip_number_part(e); });
      }
    }
    std::string digits(read_since(start));
    std::erase(digits, '_');
    emit(real ? lexeme::real : lexeme::integer, digits);
  }

  void read_string() {
    const int first_line = line();
    const std::string_view quote = rest_.substr(0, 1);
    rest_.remove_prefix(1);
    std::string text;
    while (!skip(rest_, quote)) {
      if (rest_.size() < 2) fail_at_line(first_line, "a string is not closed");
      if (skip(rest_, "\\")) {
        text += read_escape();
      } else {
        text += rest_[0];
        rest_.remove_prefix(1);
      }
    }
    tokens_.push_back({lexeme::string, std::move(text), first_line});
  }

  /// Decodes the escape after a backslash by Python's rules. An unknown escape is kept as it is.
  std::string read_escape() {
    if (skip(rest_, "\n")) return "";
    if (skip(rest_, "x")) return read_code_point(2, 16);
    if (skip(rest_, "u")) return read_code_point(4, 16);
    if (skip(rest_, "U")) return read_code_point(8, 16);
    const std::string_view next = rest_.substr(0, 3);
    if (const std::size_t octal = std::min(next.find_first_not_of("01234567"), next.size()); octal > 0) {
      return read_code_point(octal, 8);
    }
    const std::size_t letter = std::string_view("\\'\"abfnrtv").find(rest_[0]);
    if (letter == npos) return "\\";
    rest_.remove_prefix(1);
    return {"\\'\"\a\b\f\n\r\t\v"[letter]};
  }

  std::string read_code_point(std::size_t digits, int base) {
    const std::string_view field = rest_.substr(0, digits);
    std::uint32_t code = 0;
    const char* end = std::from_chars(field.data(), field.data() + field.size(), code, base).ptr;
    if (end - field.data() != static_cast<std::ptrdiff_t>(digits) || code > 0x10FFFF) {
      fail_at_line(line(), "a string has a broken escape");
    }
    rest_.remove_prefix(digits);
    return to_utf8(static_cast<std::int32_t>(code));
  }

  std::string_view source_;
  std::string_view rest_;
  std::size_t counted_ = 0;  ///< The offset up to which `line_` has counted line breaks.
  int line_ = 1;
  /// Unclosed `{` in the current tag. Inside a dict literal, "}}" does not end the tag.
  int open_braces_ = 0;
  std::vector<token> tokens_;
};

}  // namespace

std::vector<token> lex(std::string_view source) {
  const std::string text = normalise_lines(source);
  return lexer(text).run();
}

}  // namespace strata::detail::jinja
