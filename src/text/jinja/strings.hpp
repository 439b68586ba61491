#pragma once

// Python's string operations. They index by Unicode character, preserve each byte's `author`, and charge
// their work to the rendering's `budget`.

#include "value.hpp"

namespace strata::detail::jinja {

enum class side { left, right, both };

/// A case conversion. `title` capitalises each run of letters, as Python's `str.title` does. `words`
/// capitalises only after a space, a hyphen or a bracket, as Jinja's `title` filter does.
enum class casing { lower, upper, capitalised, title, words };

bool is_space(std::int32_t code);
bool is_letter(std::int32_t code);
bool is_digit(std::int32_t code);
bool is_printable(std::int32_t code);

/// The number of bytes of white space at one end of `text`.
std::size_t leading_space(std::string_view text);
std::size_t trailing_space(std::string_view text);

/// Returns the byte offset of character `index`, or the size of `text` if it has too few characters.
std::size_t offset_of_character(std::string_view text, std::int64_t index);

/// Returns the byte offset of the first occurrence of `part` (the last, if `from` is `right`), or `npos`.
std::size_t search(std::string_view text, std::string_view part, side from = side::left);

/// Python's `strip`: removes any of `characters` from the ends, or white space if `characters` is `none`.
value strip(const attributed_text& text, const value& characters, side ends);
/// Python's `split` and `rsplit`: splits at `separator`, or at runs of white space if it is `none`. It makes
/// at most `cuts` splits, unless `cuts` is negative.
std::vector<value> split(const attributed_text& text, const value& separator, std::int64_t cuts, side from);
std::vector<value> split_lines(const attributed_text& text, bool keep_ends);
value join(const std::vector<value>& strings, const attributed_text& separator);
value replace(const attributed_text& text, const value& old, const value& with, std::int64_t count);
value recase(const attributed_text& text, casing style);
/// Whether `text` has a cased letter, and is already in `style`.
bool has_case(const attributed_text& text, casing style);
/// Adds `fill` at `ends` until there are `width` characters.
value pad(const attributed_text& text, std::int64_t width, const attributed_text& fill, side ends);

}  // namespace strata::detail::jinja
