#include "strings.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <array>

#include "../unicode.hpp"

namespace strata::detail::jinja {
namespace {

constexpr auto npos = std::string_view::npos;

character end_character(std::string_view text, side end) {
  return end == side::left ? first_character(text) : last_character(text);
}

/// `drop` returns `text` without `bytes` bytes at one end, and `keep` returns just those bytes.
std::string_view drop(std::string_view text, std::size_t bytes, side end) {
  return end == side::left ? text.substr(bytes) : text.substr(0, text.size() - bytes);
}
std::string_view keep(std::string_view text, std::size_t bytes, side end) {
  return end == side::left ? text.substr(0, bytes) : text.substr(text.size() - bytes);
}

/// Returns the length in bytes of the run of characters at one end of `text` that satisfy `belongs`.
template <class Predicate>
std::size_t run_at(std::string_view text, side end, Predicate belongs) {
  std::string_view rest = text;
  while (!rest.empty()) {
    const character next = end_character(rest, end);
    if (!belongs(next.code)) break;
    rest = drop(rest, next.size, end);
  }
  budget::spend_bytes(text.size() - rest.size());
  return text.size() - rest.size();
}

/// Returns the substring, with its authors, that `view` covers. `view` must point into `text`.
value part_of(const attributed_text& text, std::string_view view) {
  return text.substr(view.data() - text.view().data(), view.size());
}

bool is_line_break(std::int32_t code) {
  return (code >= '\n' && code <= '\r') || (code >= 0x1C && code <= 0x1E) || code == 0x85 || code == 0x2028 ||
         code == 0x2029;
}

bool is_cased(std::int32_t code) {
  return utf8proc_tolower(code) != code || utf8proc_toupper(code) != code ||
         utf8proc_category(code) == UTF8PROC_CATEGORY_LL;
}

constexpr std::int32_t capital_dotted_i = 0x130, capital_sharp_s = 0x1E9E, capital_sigma = 0x3A3;

/// Returns the upper-case or title-case form of a character. A letter with no capital of its own, such as ß,
/// becomes the capitals of its case folding (SS). In title case only the first of those is a capital.
std::string capital_of(std::int32_t code, bool in_title) {
  std::array<utf8proc_int32_t, 3> parts{};  // No case folding has more than three characters.
  const auto count = utf8proc_decompose_char(code, parts.data(), parts.size(), UTF8PROC_CASEFOLD, nullptr);
  const bool has_iota_subscript = count > 1 && parts[count - 1] == 0x3B9;
  const bool has_own_title = has_iota_subscript && count == 2 && parts[0] / 16 != 0x1F7 &&
                             parts[0] / 16 != 0x3A && parts[0] != 0x3CE;
  if (count == 1 || code == capital_dotted_i || code == capital_sharp_s || (in_title && has_own_title))
    return to_utf8(in_title ? utf8proc_totitle(code) : utf8proc_toupper(code));
  if (in_title && has_iota_subscript) parts[count - 1] = 0x345;
  std::string letters;
  for (std::ptrdiff_t at = 0; at < count; ++at) {
    const bool stays_small = in_title && at > 0 && is_cased(parts[0]);
    letters += to_utf8(stays_small ? parts[at] : utf8proc_toupper(parts[at]));
  }
  return letters;
}

/// Whether the first character from that side of `text` is a cased letter, skipping combining marks and
/// punctuation that occurs inside words. Unicode's final-sigma rule needs this.
bool borders_on_letter(std::string_view text, side from) {
  const auto is_passed_over = [](std::int32_t code) {
    const auto category = utf8proc_category(code);
    return category == UTF8PROC_CATEGORY_MN || category == UTF8PROC_CATEGORY_ME ||
           category == UTF8PROC_CATEGORY_CF || category == UTF8PROC_CATEGORY_LM ||
           category == UTF8PROC_CATEGORY_SK || code == '\'' || code == '.' || code == ':' || code == 0xB7 ||
           code == 0x2018 || code == 0x2019;
  };
  text = drop(text, run_at(text, from, is_passed_over), from);
  return !text.empty() && is_cased((from == side::left ? first_character(text) : last_character(text)).code);
}

/// Returns the lower-case form of the character at byte `at`. A Greek sigma has a different form at the end
/// of a word.
std::string small_letter_at(std::string_view text, std::size_t at) {
  const character letter = first_character(text.substr(at));
  if (letter.code == capital_dotted_i) return "i" + to_utf8(0x307);
  const bool is_final = letter.code == capital_sigma && borders_on_letter(text.substr(0, at), side::right) &&
                        !borders_on_letter(text.substr(at + letter.size), side::left);
  return to_utf8(is_final ? 0x3C2 : utf8proc_tolower(letter.code));
}

bool starts_word(std::int32_t previous, casing style) {
  if (style == casing::title) return !is_cased(previous);
  return style == casing::words &&
         (is_space(previous) || (previous < 0x80 && std::string_view("-({[<").find(char(previous)) != npos));
}

void cut_at_space(const attributed_text& text, std::int64_t cuts, side from, std::vector<value>& parts) {
  std::string_view rest = text.view();
  while (!(rest = drop(rest, run_at(rest, from, is_space), from)).empty()) {
    const bool last = std::ssize(parts) == cuts;
    const std::size_t word =
        last ? rest.size() : run_at(rest, from, [](auto code) { return !is_space(code); });
    parts.push_back(part_of(text, keep(rest, word, from)));
    rest = drop(rest, word, from);
  }
}

void cut_at_separator(const attributed_text& text, std::string_view separator, std::int64_t cuts, side from,
                      std::vector<value>& parts) {
  if (separator.empty()) fail<template_error>("the separator is empty");
  std::string_view rest = text.view();
  for (std::size_t at = 0; std::ssize(parts) != cuts && (at = search(rest, separator, from)) != npos;) {
    const std::size_t size = from == side::left ? at : rest.size() - at - separator.size();
    parts.push_back(part_of(text, keep(rest, size, from)));
    rest = drop(rest, size + separator.size(), from);
  }
  parts.push_back(part_of(text, rest));
}

}  // namespace

bool is_space(std::int32_t code) {
  if (code < 0xA0) return (code >= '\t' && code <= '\r') || (code >= 0x1C && code <= ' ') || code == 0x85;
  const auto category = utf8proc_category(code);
  return category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP;
}

bool is_letter(std::int32_t code) {
  const auto category = utf8proc_category(code);
  return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LO;
}

bool is_digit(std::int32_t code) { return utf8proc_category(code) == UTF8PROC_CATEGORY_ND; }

bool is_printable(std::int32_t code) {
  const auto category = utf8proc_category(code);
  return code == ' ' || (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_SO);
}

std::size_t leading_space(std::string_view text) { return run_at(text, side::left, is_space); }

std::size_t trailing_space(std::string_view text) { return run_at(text, side::right, is_space); }

std::size_t offset_of_character(std::string_view text, std::int64_t index) {
  return run_at(text, side::left, [&](auto) { return index-- > 0; });
}

std::size_t search(std::string_view text, std::string_view part, side from) {
  // Searching for the first 16 bytes of `part` takes linear time. The full comparisons could make the search
  // quadratic, so each failed one is charged to the budget.
  const std::string_view head = part.substr(0, 16);
  const bool forwards = from == side::left;
  std::size_t at = forwards ? text.find(head) : text.rfind(head);
  while (at != npos && !text.substr(at).starts_with(part)) {
    budget::spend_bytes(part.size());
    at = forwards ? text.find(head, at + 1) : text.substr(0, at + head.size() - 1).rfind(head);
  }
  budget::spend_bytes(at == npos ? text.size() : (forwards ? at + part.size() : text.size() - at));
  return at;
}

value strip(const attributed_text& text, const value& characters, side ends) {
  const auto unwanted = [&](std::int32_t code) {
    if (characters.is(kind::none)) return is_space(code);
    return code >= 0 && search(characters.as_view(), to_utf8(code)) != npos;
  };
  std::string_view rest = text.view();
  for (const side end : {side::left, side::right}) {
    if (ends == end || ends == side::both) rest = drop(rest, run_at(rest, end, unwanted), end);
  }
  return part_of(text, rest);
}

std::vector<value> split(const attributed_text& text, const value& separator, std::int64_t cuts, side from) {
  std::vector<value> parts;
  if (separator.is(kind::none)) {
    cut_at_space(text, cuts, from, parts);
  } else {
    cut_at_separator(text, separator.as_view(), cuts, from, parts);
  }
  if (from == side::right) std::reverse(parts.begin(), parts.end());
  return parts;
}

std::vector<value> split_lines(const attributed_text& text, bool keep_ends) {
  std::vector<value> lines;
  for (std::string_view rest = text.view(); !rest.empty();) {
    const std::size_t line = run_at(rest, side::left, [](auto code) { return !is_line_break(code); });
    const std::string_view after = rest.substr(line);
    const std::size_t end = line + offset_of_character(after, after.starts_with("\r\n") ? 2 : 1);
    lines.push_back(part_of(text, rest.substr(0, keep_ends ? end : line)));
    rest.remove_prefix(end);
  }
  return lines;
}

value join(const std::vector<value>& strings, const attributed_text& separator) {
  text_builder out;
  for (const value& string : strings) {
    if (&string != strings.data()) out.append(separator);
    out.append(string.as_text());
  }
  return out.take();
}

value replace(const attributed_text& text, const value& old, const value& with, std::int64_t count) {
  text_builder out;
  std::size_t done = 0;
  for (std::int64_t i = 0; i != count; ++i) {
    const std::string_view rest = text.view().substr(done);
    // As in Python, an empty `old` matches before each character and at the end.
    const bool steps = old.as_text().empty() && i > 0;
    if (steps && rest.empty()) break;
    const std::size_t at = steps ? first_character(rest).size : search(rest, old.as_view());
    if (at == npos) break;
    out.append(text, done, at).append(with.as_text());
    done += at + old.as_text().size();
  }
  return out.append(text, done).take();
}

value recase(const attributed_text& text, casing style) {
  text_builder out;
  bool capital = style != casing::lower;
  for (std::size_t at = 0; at < text.size();) {
    const character next = first_character(text.view().substr(at));
    if (next.valid()) {
      const bool in_title = style != casing::upper && style != casing::words;
      out.append(capital ? capital_of(next.code, in_title) : small_letter_at(text.view(), at),
                 text.author_of(at, 1));
    } else {
      out.append(text, at, 1);
    }
    capital = style == casing::upper || starts_word(next.code, style);
    at += next.size;
  }
  return out.take();
}

bool has_case(const attributed_text& text, casing style) {
  const bool uncased =
      run_at(text.view(), side::left, [](auto code) { return !is_cased(code); }) == text.size();
  return !uncased && recase(text, style).as_view() == text.view();
}

value pad(const attributed_text& text, std::int64_t width, const attributed_text& fill, side ends) {
  const auto size = static_cast<std::int64_t>(count_characters(text.view()));
  const std::int64_t spare = std::max(width, size) - size;
  // When the padding is odd, Python's `center` puts the extra character on the left only if `width` is odd
  // too.
  const std::int64_t before =
      ends == side::both ? spare / 2 + (spare & width & 1) : (ends == side::left ? spare : 0);
  return text_builder().repeat(fill, before).append(text).repeat(fill, spare - before).take();
}

}  // namespace strata::detail::jinja
