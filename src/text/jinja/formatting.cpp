#include "operators.hpp"
#include "printing.hpp"
#include "strings.hpp"

namespace strata::detail::jinja {
namespace {

constexpr auto npos = std::string_view::npos;

/// A parsed format specification, shared by the `%-8.2f` and `{:<8.2f}` syntaxes.
struct field_style {
  char fill = ' ';
  std::optional<side> padded;
  bool plus = false;
  std::int64_t width = 0;
  std::optional<std::int64_t> precision;
  char conversion = 's';
};

bool consume(std::string_view& text, char wanted) {
  if (!text.starts_with(wanted)) return false;
  text.remove_prefix(1);
  return true;
}

std::int64_t consume_number(std::string_view& text) {
  std::int64_t number = 0;
  for (; !text.empty() && text[0] >= '0' && text[0] <= '9'; text.remove_prefix(1)) {
    number = number * 10 + (text[0] - '0');
    if (number > 9999) fail<template_error>("a number in a format is over 9999");
  }
  return number;
}

/// Parses the part that both syntaxes share: sign, zero fill, width, precision and conversion letter.
void consume_style(std::string_view& text, field_style& style) {
  style.plus = consume(text, '+');
  if (consume(text, '0')) style.fill = '0';
  style.width = consume_number(text);
  if (consume(text, '.')) style.precision = consume_number(text);
  if (text.empty()) return;
  style.conversion = text[0];
  text.remove_prefix(1);
}

value convert_field(const value& item, const field_style& style) {
  const char letter = style.conversion;
  if (letter == 's' || letter == 'r') {
    const value text = letter == 's' ? to_string(item) : to_repr(item);
    return style.precision ? slice_of(text, nullptr, *style.precision, nullptr) : text;
  }
  const std::string flags =
      fmt::format("{}{}", style.plus ? "+" : "",
                  style.fill == '0' && style.width > 0 ? fmt::format("0{}", style.width) : "");
  if (std::string_view("efg").find(letter) != npos) {
    const auto field = fmt::format("{{:{}.{}{}}}", flags, style.precision.value_or(6), letter);
    return value::of_text(fmt::format(fmt::runtime(field), item.as_real()));
  }
  if (std::string_view("dixX").find(letter) == npos)
    fail<template_error>("a format has an unknown conversion");
  const auto field = fmt::format("{{:{}{}}}", flags, letter == 'i' ? 'd' : letter);
  return value::of_text(fmt::format(fmt::runtime(field), truncate_number(item)));
}

void write_field(text_builder& out, const value& item, const field_style& style, side usually_padded) {
  const attributed_text fill(std::string(1, style.fill));
  out.append(
      pad(convert_field(item, style).as_text(), style.width, fill, style.padded.value_or(usually_padded))
          .as_text());
}

/// Parses what follows the field name in `str.format`: a conversion such as `!r`, and a specification such as
/// `:*^8.2f`.
field_style brace_style(std::string_view text, const value& item) {
  field_style style;
  if (consume(text, '!')) style.conversion = consume(text, 'r') || !consume(text, 's') ? 'r' : 's';
  if (consume(text, ':')) {
    if (text.size() > 1 && std::string_view("<>^").find(text[1]) != npos) {
      style.fill = text[0];
      text.remove_prefix(1);
    }
    if (consume(text, '<')) style.padded = side::right;
    if (consume(text, '>')) style.padded = side::left;
    if (consume(text, '^')) style.padded = side::both;
    if (item.is(kind::integer) && style.conversion == 's') style.conversion = 'd';
    consume_style(text, style);
  }
  if (!text.empty()) fail<template_error>("a format has a field that is not understood");
  return style;
}

}  // namespace

value format_percent(const attributed_text& pattern, const value& operands) {
  const value all = operands.is(flavour::tuple) ? operands : value(std::vector{operands});
  std::size_t used = 0;
  text_builder out;
  std::string_view rest = pattern.view();
  for (std::size_t at = 0; (at = rest.find('%')) != npos;) {
    out.append(pattern, pattern.size() - rest.size(), at);
    rest.remove_prefix(at + 1);
    if (consume(rest, '%')) {
      out.append("%");
      continue;
    }
    const value* item = nullptr;
    if (const std::size_t close = rest.starts_with('(') ? rest.find(')') : npos; close != npos) {
      item = operands.as_mapping().find(value::of_text(rest.substr(1, close - 1)));
      rest.remove_prefix(close + 1);
    } else if (used < all.as_items().size()) {
      item = &all.as_items()[used++];
    }
    if (item == nullptr || rest.empty()) fail<template_error>("a format has a field with no value");
    field_style style;
    if (consume(rest, '-')) style.padded = side::right;
    consume_style(rest, style);
    write_field(out, *item, style, side::left);
  }
  if (used < all.as_items().size() && !operands.is(kind::mapping))
    fail<template_error>("a format has too few fields");
  return out.append(pattern, pattern.size() - rest.size()).take();
}

value format_braces(const attributed_text& pattern, const arguments& given) {
  std::size_t used = 0;
  text_builder out;
  std::string_view rest = pattern.view();
  for (std::size_t at = 0; (at = rest.find_first_of("{}")) != npos;) {
    const bool doubled = at + 1 < rest.size() && rest[at + 1] == rest[at];
    out.append(pattern, pattern.size() - rest.size(), doubled ? at + 1 : at);
    const std::size_t close = doubled ? at + 1 : rest.find('}', at);
    if (close == npos || close == at) fail<template_error>("a format has an unmatched brace");
    std::string_view field = rest.substr(at + 1, close - at - 1);
    rest.remove_prefix(close + 1);
    if (doubled) continue;

    budget::spend_bytes(field.size());
    std::string_view name = field.substr(0, field.find_first_of("!:"));
    field.remove_prefix(name.size());
    const std::size_t position = name.empty() ? used++ : consume_number(name);
    const value* item = given.find(name.empty() ? position : npos, name);
    if (item == nullptr) fail<template_error>("a format has a field with no value");
    write_field(out, *item, brace_style(field, *item), item->is_number() ? side::left : side::right);
  }
  return out.append(pattern, pattern.size() - rest.size()).take();
}

}  // namespace strata::detail::jinja
