#include "backslashes.hpp"

#include <algorithm>
#include <cctype>

namespace strata::detail {
namespace {

bool is_letter(unsigned char byte) { return std::isalpha(byte) != 0; }
bool is_hex(unsigned char byte) { return std::isxdigit(byte) != 0; }

/// One backslash, and the text around it.
struct backslash {
  std::string_view before;
  char letter;
  std::string_view after;

  /// The byte that is `distance` before the backslash. The string's edges count as spaces.
  char back(std::size_t distance) const {
    return distance <= before.size() ? before[before.size() - distance] : ' ';
  }
  char next() const { return after.empty() ? ' ' : after.front(); }

  bool is_stray(char quote) const {
    if (letter == 'u' || (letter == 'x' && quote == '\''))
      return !std::ranges::all_of(after.substr(0, letter == 'u' ? 4 : 2), is_hex);
    // Models often escape apostrophes needlessly, so `\'` is tolerated. But `\''`, as in `'it'\''s'`, is the
    // shell's idiom for an apostrophe, and its backslash is literal.
    if (letter == '\'' && quote == '"') return next() == '\'';
    return !is_among(letter, "\"\\/bfnrt'");
  }

  /// As in `C:\temp`.
  bool follows_drive() const {
    return back(1) == ':' && std::isupper(static_cast<unsigned char>(back(2))) != 0 && !is_letter(back(3)) &&
           letter != '\\';
  }

  /// As in `app\node_modules\.bin`, where another separator ends the word.
  bool starts_folder() const {
    const auto end =
        std::ranges::find_if_not(after, [](char byte) { return is_letter(byte) || is_among(byte, "_-"); });
    const std::string_view rest(end, after.end());
    return end != after.begin() && rest.size() > 1 && rest[0] == '\\' && !is_among(rest[1], "nrt\"\\");
  }

  /// As in the regular expression `\n\s+`.
  bool precedes_character_class() const {
    return after.size() > 2 && after[0] == '\\' && is_among(after[1], "sdwSDW") && !is_letter(after[2]);
  }

  /// As in `\\nas\temp`.
  bool starts_network_path() const {
    const std::size_t end = after.find_first_of(R"(\ +*"')");
    return letter == '\\' && is_among(back(1), " \"'") && end > 1 && end < after.size() &&
           after[end] == '\\' && !after.substr(end).starts_with(R"(\\)");
  }
};

/// What the backslashes of a string have shown so far.
struct evidence {
  bool stray = false;
  bool doubled = false;     ///< The model has escaped a backslash.
  bool words = false;       ///< Backslashes start words, as in a path or in LaTeX, so `\new` may be one too.
  bool line_break = false;  ///< Some `\n` is surely a line break.
  bool maybe_line_break = false;
};

/// `is_quoted` means between single quotes within the string, as in `printf 'a\n'`.
void weigh_newline(const backslash& at, bool is_quoted, char quote, evidence& seen) {
  if (at.starts_folder() || at.precedes_character_class()) return;
  const bool shapes_a_file = at.after == std::string_view(&quote, 1) || at.after.starts_with("  ") ||
                             at.after.starts_with("\\n") || at.after.starts_with("\\t");
  const bool may_start_word = std::islower(static_cast<unsigned char>(at.next())) != 0;
  const bool ends_statement = !may_start_word || is_among(at.back(1), "\"';,");
  if (shapes_a_file || (!is_quoted && ends_statement)) seen.line_break = true;
  if (!is_quoted && !is_among(at.back(1), " $")) seen.maybe_line_break = true;
}

}  // namespace

escaping find_escaping(std::string_view text, char quote) {
  // A string of one word is a path or a regular expression, and is treated as if it stood in quotes.
  const bool is_one_word = text.find_first_of(text.starts_with('(') ? " ;" : " (;") == std::string_view::npos;
  evidence seen;
  bool is_quoted = false;
  for (std::size_t index = 0; index + 1 < text.size(); ++index) {
    const bool is_apostrophe =
        index > 1 && is_letter(text[index - 2]) && is_letter(text[index - 1]) && is_letter(text[index + 1]);
    if (text[index] == '\'' && (is_quoted || !is_apostrophe)) is_quoted = !is_quoted;
    if (text[index] != '\\') continue;
    const backslash at{text.substr(0, index), text[index + 1], text.substr(index + 2)};
    ++index;
    const bool is_stray = at.is_stray(quote);
    seen.stray = seen.stray || is_stray;
    if (at.letter == 'n') weigh_newline(at, is_quoted || is_one_word, quote, seen);
    if (at.letter == '\\' && at.next() != ' ' && !at.starts_network_path()) seen.doubled = true;
    const bool starts_word = is_stray && is_letter(at.letter) && is_letter(at.next());
    if (!is_quoted && (starts_word || at.follows_drive() || at.starts_network_path())) seen.words = true;
  }
  if (!seen.stray) return escaping::all;
  if (seen.line_break || (seen.maybe_line_break && !seen.words)) return escaping::lines;
  return seen.doubled ? escaping::doubled : escaping::quotes;
}

std::string_view escapes_of(escaping how, char quote) {
  const bool is_json = quote == '"';
  switch (how) {
    case escaping::all:
      // `\x41` is an escape in Python's single quotes. In double quotes it is more likely part of a regular
      // expression or a path.
      return is_json ? "\"\\/bfnrt'u" : "\"\\/bfnrt'ux";
    case escaping::lines:
      return is_json ? "\"\\nrtu" : "'\\nrtu";
    case escaping::doubled:
      return is_json ? "\"\\" : "'\\";
    case escaping::quotes:
      return is_json ? "\"" : "'";
    default:
      return "";
  }
}

}  // namespace strata::detail
