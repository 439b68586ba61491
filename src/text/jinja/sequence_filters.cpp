#include <algorithm>
#include <charconv>

#include "builtins.hpp"
#include "operators.hpp"
#include "printing.hpp"
#include "strings.hpp"

namespace strata::detail::jinja {
namespace {

/// Looks up a filter's `attribute` path, such as "function.name" or "0", in `item`. If `path` is `none`,
/// returns the item itself.
value follow(value item, const value& path) {
  if (path.is(kind::none)) return item;
  if (!path.is(kind::string)) return item_of(item, path);
  for (const value& part : split(path.as_text(), value::of_text("."), -1, side::left)) {
    const std::string_view name = part.as_view();
    std::int64_t index = 0;
    const auto [end, problem] = std::from_chars(name.data(), name.data() + name.size(), index);
    item = item_of(item, problem == std::errc() && end == name.data() + name.size() ? index : part);
  }
  return item;
}

/// An item with its sort key.
struct keyed_item {
  value key;
  value item;
};

bool by_key(const keyed_item& a, const keyed_item& b) { return less(a.key, b.key); }

std::vector<keyed_item> with_keys(const value& items, const value& path, const value& case_sensitive) {
  std::vector<keyed_item> keyed;
  for (const value& item : items_of(items)) {
    budget::spend(2);
    const value key = follow(item, path);
    const bool fold = key.is(kind::string) && !case_sensitive.is_true();
    keyed.push_back({fold ? recase(key.as_text(), casing::lower) : key, item});
  }
  return keyed;
}

/// Sorts the items by key. It is stable, like Python's sort, and safe with unordered keys such as NaN.
value in_order(const std::vector<keyed_item>& keyed, bool reverse) {
  const auto before = [&](const value& a, const value& b) { return reverse ? less(b, a) : less(a, b); };
  std::multimap<value, value, decltype(before)> ordered(before);
  for (const auto& [key, item] : keyed) ordered.emplace(key, item);
  std::vector<value> items;
  items.reserve(ordered.size());
  for (const auto& entry : ordered) items.push_back(entry.second);
  return items;
}

value sorted(const value& subject, const arguments& given) {
  return in_order(with_keys(subject, given.optional(2, "attribute"), given.optional(1, "case_sensitive")),
                  given.optional(0, "reverse").is_true());
}

value sorted_pairs(const value& subject, const arguments& given) {
  const std::int64_t column = equal(given.optional(1, "by"), value::of_text("value")) ? 1 : 0;
  return in_order(with_keys(pairs_of(subject.as_mapping()), column, given.optional(0, "case_sensitive")),
                  given.optional(2, "reverse").is_true());
}

template <bool Greatest>
value extreme(const value& subject, const arguments& given) {
  const auto keyed = with_keys(subject, given.optional(1, "attribute"), given.optional(0, "case_sensitive"));
  if (keyed.empty()) return {};
  return (Greatest ? std::max_element(keyed.begin(), keyed.end(), by_key)
                   : std::min_element(keyed.begin(), keyed.end(), by_key))
      ->item;
}

value distinct(const value& subject, const arguments& given) {
  mapping seen;
  std::vector<value> items;
  for (const auto& [key, item] :
       with_keys(subject, given.optional(1, "attribute"), given.optional(0, "case_sensitive"))) {
    seen.set(key, nullptr);
    if (seen.entries().size() > items.size()) items.push_back(item);
  }
  return {std::move(items), flavour::generator};
}

/// Returns `given` without its first `skipped` positional arguments: what `map` and `select` forward to the
/// filter or test that they name.
arguments after(const arguments& given, std::size_t skipped) {
  budget::spend(given.positional.size() + given.named.entries().size());
  return {{given.positional.begin() + std::min(skipped, given.positional.size()), given.positional.end()},
          given.named};
}

/// As in Jinja, `map` and `select` treat any falsy value as an empty list.
items_of items_if_any(const value& subject) { return items_of(subject.is_true() ? subject : value()); }

value mapped(const value& subject, const arguments& given) {
  const value* path = given.positional.empty() ? given.named.find("attribute") : nullptr;
  const value* fallback = given.named.find("default");
  const arguments rest = after(given, 1);
  // `map('map', 'map', ...)` recurses with one argument fewer each time, so limiting the number of arguments
  // limits the recursion depth.
  if (std::ssize(given.positional) > max_syntax_depth) fail<template_error>("'map' has too many arguments");
  std::vector<value> items;
  for (const value& item : items_if_any(subject)) {
    items.push_back(path != nullptr ? follow(item, *path)
                                    : apply_filter(given.required(0, "name").as_view(), item, rest));
    if (path != nullptr && fallback != nullptr && items.back().is(kind::undefined)) items.back() = *fallback;
  }
  return {std::move(items), flavour::generator};
}

template <bool Keep, bool ByAttribute>
value selected(const value& subject, const arguments& given) {
  constexpr std::size_t test_position = ByAttribute ? 1 : 0;
  const value path = ByAttribute ? given.required(0, "attribute") : nullptr;
  const value* test = given.find(test_position, "test");
  const arguments rest = after(given, test_position + 1);
  std::vector<value> items;
  for (const value& item : items_if_any(subject)) {
    budget::spend();
    const value tested = follow(item, path);
    if ((test != nullptr ? apply_test(test->as_view(), tested, rest) : tested.is_true()) == Keep)
      items.push_back(item);
  }
  return {std::move(items), flavour::generator};
}

value joined(const value& subject, const arguments& given) {
  const value path = given.optional(1, "attribute");
  std::vector<value> strings;
  for (const value& item : items_of(subject)) strings.push_back(to_string(follow(item, path)));
  return join(strings, to_string(given.optional(0, "d", value())).as_text());
}

value summed(const value& subject, const arguments& given) {
  const value path = given.optional(0, "attribute");
  value total = given.optional(1, "start", std::int64_t{0});
  for (const value& item : items_of(subject)) total = operate(total, operation::add, follow(item, path));
  return total;
}

value batched(const value& subject, const arguments& given) {
  const std::int64_t size = given.required(0, "linecount").as_integer();
  const value filler = given.optional(1, "fill_with");
  std::vector<value> batches;
  std::vector<value> batch;
  for (const value& item : items_of(subject)) {
    if (std::ssize(batch) == size) batches.emplace_back(std::exchange(batch, {}));
    batch.push_back(item);
  }
  if (!batch.empty() && !filler.is(kind::none) && size > std::ssize(batch)) {
    budget::spend(size);
    batch.resize(size, filler);
  }
  if (!batch.empty()) batches.emplace_back(std::move(batch));
  return {std::move(batches), flavour::generator};
}

value reversed(const value& subject, const arguments& /*given*/) {
  if (subject.is(kind::string)) return slice_of(subject, nullptr, nullptr, std::int64_t{-1});
  const items_of items(subject);
  return {{items.all().rbegin(), items.all().rend()},
          subject.is(flavour::generator) ? flavour::list : flavour::generator};
}

template <side End>
value end_item(const value& subject, const arguments& /*given*/) {
  if (subject.is(kind::string)) return item_of(subject, std::int64_t{End == side::left ? 0 : -1});
  const items_of items(subject);
  if (items.all().empty()) return {};
  return End == side::left ? items.all().front() : items.all().back();
}

value pairs(const value& subject, const arguments& /*given*/) {
  return {subject.is(kind::undefined) ? std::vector<value>() : pairs_of(subject.as_mapping()),
          flavour::generator};
}

value counted(const value& subject, const arguments& /*given*/) { return value::of_size(length(subject)); }

constexpr builtin filters[] = {
    {"length", counted},
    {"count", counted},
    {"items", pairs},
    {"list", [](auto& subject, auto&) -> value { return items_of(subject).all(); }},
    {"first", end_item<side::left>},
    {"last", end_item<side::right>},
    {"join", joined},
    {"map", mapped},
    {"select", selected<true, false>},
    {"reject", selected<false, false>},
    {"selectattr", selected<true, true>},
    {"rejectattr", selected<false, true>},
    {"reverse", reversed},
    {"sort", sorted},
    {"dictsort", sorted_pairs},
    {"unique", distinct},
    {"min", extreme<false>},
    {"max", extreme<true>},
    {"sum", summed},
    {"batch", batched},
};

}  // namespace

std::span<const builtin> sequence_filters() { return filters; }

}  // namespace strata::detail::jinja
