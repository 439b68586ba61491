#include <algorithm>
#include <charconv>
#include <cmath>

#include "../unicode.hpp"
#include "builtins.hpp"
#include "operators.hpp"
#include "printing.hpp"
#include "strings.hpp"

namespace strata::detail::jinja {
namespace {

using integer = std::int64_t;

value or_default(const value& subject, const arguments& given) {
  const bool absent =
      subject.is(kind::undefined) || (given.optional(1, "boolean").is_true() && !subject.is_true());
  return absent ? given.optional(0, "default_value", value::of_text("")) : subject;
}

value stringified(const value& subject, const arguments& /*given*/) { return to_string(subject); }

template <casing Style>
value recased(const value& subject, const arguments& /*given*/) {
  return recase(to_string(subject).as_text(), Style);
}

value trimmed(const value& subject, const arguments& given) {
  return strip(to_string(subject).as_text(), given.optional(0, "chars"), side::both);
}

value replaced(const value& subject, const arguments& given) {
  const value count = given.optional(2, "count");
  return replace(to_string(subject).as_text(), to_string(given.required(0, "old")),
                 to_string(given.required(1, "new")), count.is(kind::none) ? -1 : count.as_integer());
}

value escaped(const value& subject, const arguments& /*given*/) {
  constexpr std::pair<const char*, const char*> entities[] = {
      {"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"'", "&#39;"}, {"\"", "&#34;"}};
  value text = to_string(subject);
  for (const auto& [symbol, entity] : entities) {
    text = replace(text.as_text(), value::of_text(symbol), value::of_text(entity), -1);
  }
  return text;
}

/// Returns the indentation for a `width` argument, which is either a number of spaces or a string to use as
/// is.
attributed_text indentation(const value& width) {
  if (width.is(kind::string)) return width.as_text();
  return text_builder().repeat(attributed_text(" "), width.as_integer()).take();
}

value indented(const value& subject, const arguments& given) {
  const value margin = indentation(given.optional(0, "width", integer{4}));
  const bool first = given.optional(1, "first").is_true();
  const bool blank = given.optional(2, "blank").is_true();
  const std::vector<value> lines =
      split_lines(text_builder().append(subject.as_text()).append("\n").take(), false);
  text_builder out;
  for (const value& line : lines) {
    const bool is_first = &line == lines.data();
    if (!is_first) out.append("\n");
    if (is_first ? first : blank || line.is_true()) out.append(margin.as_text());
    out.append(line.as_text());
  }
  return out.take();
}

value centred(const value& subject, const arguments& given) {
  return pad(to_string(subject).as_text(), given.optional(0, "width", integer{80}).as_integer(),
             attributed_text(" "), side::both);
}

value truncated(const value& subject, const arguments& given) {
  const value limit = given.optional(0, "length", integer{255});
  const value end = given.optional(2, "end", value::of_text("..."));
  const value kept = operate(limit, operation::subtract, value::of_size(length(end)));
  if (kept.as_integer() < 0) fail<template_error>("'truncate' has a length shorter than its end");
  const value tolerated = operate(limit, operation::add, given.optional(3, "leeway", integer{5}));
  if (!less(tolerated, value::of_size(length(subject)))) return subject;
  value head = slice_of(subject, nullptr, kept, nullptr);
  if (!given.optional(1, "killwords").is_true())
    head = split(head.as_text(), value::of_text(" "), 1, side::right)[0];
  return operate(head, operation::add, end);
}

value word_count(const value& subject, const arguments& /*given*/) {
  const value text = to_string(subject);
  budget::spend_bytes(text.as_text().size());
  integer words = 0;
  bool in_word = false;
  for (std::string_view rest = text.as_view(); !rest.empty();
       rest.remove_prefix(first_character(rest).size)) {
    const std::int32_t code = first_character(rest).code;
    const bool was_in_word = std::exchange(in_word, code == '_' || is_letter(code) || is_digit(code));
    if (in_word && !was_in_word) ++words;
  }
  return words;
}

value formatted(const value& subject, const arguments& given) {
  const value operands =
      given.named.entries().empty() ? value(given.positional, flavour::tuple) : make_mapping(given);
  return format_percent(to_string(subject).as_text(), operands);
}

/// The `tojson` filter as transformers defines it, which is `json.dumps`. Jinja's own version would sort keys
/// and escape HTML.
value as_json(const value& subject, const arguments& given) {
  json_style style;
  style.ensure_ascii = given.optional(0, "ensure_ascii").is_true();
  style.sort_keys = given.optional(3, "sort_keys").is_true();
  if (const value indent = given.optional(1, "indent"); !indent.is(kind::none)) {
    style.indent = indentation(indent);
    style.item_separator = attributed_text(",");
  }
  if (const value separators = given.optional(2, "separators"); !separators.is(kind::none)) {
    style.item_separator = item_of(separators, integer{0}).as_text();
    style.key_separator = item_of(separators, integer{1}).as_text();
  }
  budget::spend_bytes(style.item_separator.size() + style.key_separator.size() +
                      (style.indent ? style.indent->size() : 0));
  return to_json(subject, style);
}

/// Parses a whole string as a number, ignoring surrounding white space. Returns nothing if it is not one.
template <class Number, class... Base>
std::optional<Number> parse_number(const value& subject, Base... base) {
  if (!subject.is(kind::string)) return std::nullopt;
  const value text = strip(subject.as_text(), nullptr, side::both);
  std::string_view digits = text.as_view();
  if (digits.starts_with('+') && !digits.starts_with("+-")) digits.remove_prefix(1);
  Number number{};
  const auto [end, problem] = std::from_chars(digits.data(), digits.data() + digits.size(), number, base...);
  return problem == std::errc() && end == digits.data() + digits.size() ? std::optional(number)
                                                                        : std::nullopt;
}

std::optional<double> to_real(const value& subject) {
  return subject.is_number() || subject.is(kind::undefined) ? subject.as_real()
                                                            : parse_number<double>(subject);
}

value as_float(const value& subject, const arguments& given) {
  const auto real = to_real(subject);
  return real ? *real : given.optional(0, "default", 0.0);
}

value as_int(const value& subject, const arguments& given) {
  if (subject.is_whole()) return subject.as_integer();
  const int base =
      static_cast<int>(std::clamp<integer>(given.optional(1, "base", integer{10}).as_integer(), 2, 36));
  if (const auto whole = parse_number<integer>(subject, base)) return *whole;
  const auto real = to_real(subject);
  return real && std::isfinite(*real) ? truncate_number(*real) : given.optional(0, "default", integer{0});
}

value absolute(const value& subject, const arguments& /*given*/) {
  return operate(subject, operation::multiply, integer{std::signbit(subject.as_real()) ? -1 : 1});
}

value rounded(const value& subject, const arguments& given) {
  const integer places =
      std::clamp<integer>(given.optional(0, "precision", integer{0}).as_integer(), -300, 300);
  const value method = given.optional(1, "method", value::of_text("common"));
  const double scale = std::pow(10.0, static_cast<double>(places));
  const double real = subject.as_real();
  if (method.as_view() == "ceil") return std::ceil(real * scale) / scale;
  if (method.as_view() == "floor") return std::floor(real * scale) / scale;
  if (method.as_view() != "common") fail<template_error>("'round' has an unknown method");
  if (subject.is_whole())
    return places >= 0 ? subject : truncate_number(std::round(std::nearbyint(real * scale) / scale));
  if (places < 0) return std::nearbyint(real * scale) / scale;
  // Round by formatting, which works on the exact binary value as Python's `round` does. Multiplying by a
  // power of ten first would add a rounding error.
  return parse_number<double>(value::of_text(fmt::format("{:.{}f}", real, places))).value_or(real);
}

value named_attribute(const value& subject, const arguments& given) {
  const value& name = given.required(0, "name");
  return subject.is(kind::mapping) ? bound_method(subject, name.as_view()) : attribute_of(subject, name);
}

constexpr builtin filters[] = {
    {"trim", trimmed},
    {"tojson", as_json},
    {"string", stringified},
    {"safe", stringified},
    {"default", or_default},
    {"d", or_default},
    {"lower", recased<casing::lower>},
    {"upper", recased<casing::upper>},
    {"capitalize", recased<casing::capitalised>},
    {"title", recased<casing::words>},
    {"replace", replaced},
    {"escape", escaped},
    {"e", escaped},
    {"forceescape", escaped},
    {"indent", indented},
    {"center", centred},
    {"truncate", truncated},
    {"wordcount", word_count},
    {"format", formatted},
    {"int", as_int},
    {"float", as_float},
    {"abs", absolute},
    {"round", rounded},
    {"attr", named_attribute},
};

}  // namespace

std::span<const builtin> scalar_filters() { return filters; }

}  // namespace strata::detail::jinja
