#include <algorithm>

#include "../unicode.hpp"
#include "builtins.hpp"
#include "operators.hpp"
#include "printing.hpp"
#include "strings.hpp"

namespace strata::detail::jinja {
namespace {

constexpr std::int64_t no_limit = -1;

template <side Ends>
value stripped(const value& self, const arguments& given) {
  return strip(self.as_text(), given.optional(0, "chars"), Ends);
}

template <side From>
value parts(const value& self, const arguments& given) {
  return split(self.as_text(), given.optional(0, "sep"), given.optional(1, "maxsplit", no_limit).as_integer(),
               From);
}

template <side From>
value partitioned(const value& self, const arguments& given) {
  const value separator = given.required(0, "sep").as_text();
  const std::vector<value> halves = split(self.as_text(), separator, 1, From);
  const value empty = value::of_text("");
  if (halves.size() == 2) return {{halves[0], separator, halves[1]}, flavour::tuple};
  return {{From == side::left ? self : empty, empty, From == side::left ? empty : self}, flavour::tuple};
}

template <casing Style>
value recased(const value& self, const arguments& /*given*/) {
  return recase(self.as_text(), Style);
}

template <side Ends>
value padded(const value& self, const arguments& given) {
  return pad(self.as_text(), given.required(0, "width").as_integer(),
             given.optional(1, "fillchar", value::of_text(" ")).as_text(), Ends);
}

/// Returns the slice of the string that the optional `start` and `end` arguments select, as in `str.find`.
value searched_part(const value& self, const arguments& given) {
  return given.positional.size() < 2 ? self
                                     : slice_of(self, given.positional[1], given.optional(2, "end"), nullptr);
}

bool has_affix(std::string_view text, std::string_view affix, side end) {
  budget::spend_bytes(affix.size());
  return end == side::left ? text.starts_with(affix) : text.ends_with(affix);
}

template <side End>
value has_any_affix(const value& self, const arguments& given) {
  const value text = searched_part(self, given);
  const auto matches = [&](const value& affix) { return has_affix(text.as_view(), affix.as_view(), End); };
  const value& wanted = given.required(0, "affix");
  if (!wanted.is(flavour::tuple)) return matches(wanted);
  return std::any_of(wanted.as_items().begin(), wanted.as_items().end(), matches);
}

template <side End>
value without_affix(const value& self, const arguments& given) {
  const std::string_view affix = given.required(0, "affix").as_view();
  if (!has_affix(self.as_view(), affix, End)) return self;
  return self.as_text().substr(End == side::left ? affix.size() : 0, self.as_text().size() - affix.size());
}

template <side From>
value position_in_text(const value& self, const arguments& given) {
  const value text = searched_part(self, given);
  const std::size_t at = search(text.as_view(), given.required(0, "sub").as_view(), From);
  if (at == std::string_view::npos) return std::int64_t{-1};
  const std::size_t skipped = given.positional.size() < 2 || given.positional[1].is(kind::none)
                                  ? 0
                                  : length(slice_of(self, nullptr, given.positional[1], nullptr));
  return value::of_size(skipped + length(text.as_text().substr(0, at)));
}

template <side From>
value certain_position_in_text(const value& self, const arguments& given) {
  value position = position_in_text<From>(self, given);
  if (position.as_integer() < 0) fail<template_error>("the substring is not found");
  return position;
}

value count_in_text(const value& self, const arguments& given) {
  const value text = searched_part(self, given);
  const value& part = given.required(0, "sub");
  if (part.as_text().empty()) return value::of_size(length(text) + 1);
  return value::of_size(split(text.as_text(), part, no_limit, side::left).size() - 1);
}

bool is_letter_or_digit(std::int32_t code) { return is_letter(code) || is_digit(code); }

template <bool (*Belongs)(std::int32_t)>
value consists_of(const value& self, const arguments& /*given*/) {
  std::string_view rest = self.as_view();
  budget::spend_bytes(rest.size());
  while (!rest.empty() && Belongs(first_character(rest).code)) rest.remove_prefix(first_character(rest).size);
  return rest.empty() && !self.as_text().empty();
}

value replaced(const value& self, const arguments& given) {
  return replace(self.as_text(), given.required(0, "old"), given.required(1, "new"),
                 given.optional(2, "count", no_limit).as_integer());
}

value lines(const value& self, const arguments& given) {
  return split_lines(self.as_text(), given.optional(0, "keepends").is_true());
}

value joined(const value& self, const arguments& given) {
  return join(items_of(given.required(0, "iterable")).all(), self.as_text());
}

value zero_filled(const value& self, const arguments& given) {
  const std::size_t sign = self.as_view().starts_with('-') || self.as_view().starts_with('+') ? 1 : 0;
  const std::int64_t width = std::max<std::int64_t>(given.required(0, "width").as_integer(), 1) - sign;
  const value digits = pad(self.as_text().substr(sign), width, attributed_text("0"), side::left);
  return text_builder().append(self.as_text(), 0, sign).append(digits.as_text()).take();
}

constexpr builtin string_methods[] = {
    {"startswith", has_any_affix<side::left>},
    {"endswith", has_any_affix<side::right>},
    {"removeprefix", without_affix<side::left>},
    {"removesuffix", without_affix<side::right>},
    {"strip", stripped<side::both>},
    {"lstrip", stripped<side::left>},
    {"rstrip", stripped<side::right>},
    {"split", parts<side::left>},
    {"rsplit", parts<side::right>},
    {"partition", partitioned<side::left>},
    {"rpartition", partitioned<side::right>},
    {"splitlines", lines},
    {"join", joined},
    {"replace", replaced},
    {"format", [](auto& self, auto& given) { return format_braces(self.as_text(), given); }},
    {"find", position_in_text<side::left>},
    {"rfind", position_in_text<side::right>},
    {"index", certain_position_in_text<side::left>},
    {"rindex", certain_position_in_text<side::right>},
    {"count", count_in_text},
    {"lower", recased<casing::lower>},
    {"upper", recased<casing::upper>},
    {"capitalize", recased<casing::capitalised>},
    {"title", recased<casing::title>},
    {"ljust", padded<side::right>},
    {"rjust", padded<side::left>},
    {"center", padded<side::both>},
    {"zfill", zero_filled},
    {"isspace", consists_of<is_space>},
    {"isalpha", consists_of<is_letter>},
    {"isdigit", consists_of<is_digit>},
    {"isalnum", consists_of<is_letter_or_digit>},
    {"islower", [](auto& self, auto&) -> value { return has_case(self.as_text(), casing::lower); }},
    {"isupper", [](auto& self, auto&) -> value { return has_case(self.as_text(), casing::upper); }},
};

value copied(const value& self, const arguments& /*given*/) { return self; }

value position_in_list(const value& self, const arguments& given) {
  const std::vector<value>& items = self.as_items();
  const value& wanted = given.required(0, "value");
  const auto found =
      std::find_if(items.begin(), items.end(), [&](const value& item) { return equal(item, wanted); });
  if (found == items.end()) fail<template_error>("the item is not in the list");
  return value::of_size(found - items.begin());
}

value count_in_list(const value& self, const arguments& given) {
  const std::vector<value>& items = self.as_items();
  const value& wanted = given.required(0, "value");
  return value::of_size(
      std::count_if(items.begin(), items.end(), [&](const value& item) { return equal(item, wanted); }));
}

constexpr builtin sequence_methods[] = {
    {"index", position_in_list}, {"count", count_in_list}, {"copy", copied}};

value looked_up(const value& self, const arguments& given) {
  const value* found = self.as_mapping().find(given.required(0, "key"));
  return found != nullptr ? *found : given.optional(1, "default");
}

value values_of(const value& self, const arguments& /*given*/) {
  std::vector<value> items;
  for (const auto& entry : self.as_mapping().entries()) items.push_back(entry.second);
  return items;
}

constexpr builtin mapping_methods[] = {
    {"get", looked_up},
    {"items", [](auto& self, auto&) -> value { return pairs_of(self.as_mapping()); }},
    {"keys", [](auto& self, auto&) -> value { return items_of(self).all(); }},
    {"values", values_of},
    {"copy", copied},
};

}  // namespace

value bound_method(const value& owner, std::string_view name) {
  std::span<const builtin> methods;
  if (owner.is(kind::string)) methods = string_methods;
  if (owner.is(kind::sequence)) methods = sequence_methods;
  if (owner.is(kind::mapping)) methods = mapping_methods;
  const builtin* method = find_builtin(methods, name);
  if (method == nullptr) return {};
  return make_function([owner, method](const arguments& given) { return method->apply(owner, given); },
                       owner.depth() + 1);
}

}  // namespace strata::detail::jinja
