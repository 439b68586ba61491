#include "value.hpp"

#include <algorithm>
#include <array>
#include <limits>

#include "../unicode.hpp"
#include "operators.hpp"

namespace strata::detail::jinja {

struct sequence {
  std::vector<value> items;
  flavour as = flavour::list;
  int depth = 1;
};

namespace {

/// The budget steps charged for one heap allocation, such as a `shared_ptr` block or a map node.
constexpr int allocation_steps = 4;

int depth_around(const value& inner) {
  if (inner.depth() >= max_value_depth)
    fail<template_error>("values nest deeper than {} levels", max_value_depth);
  return inner.depth() + 1;
}

void check_text_size(std::size_t bytes) {
  if (bytes > max_text_bytes)
    fail<template_error>("the text is longer than {}", format_bytes(max_text_bytes));
}

}  // namespace

value::value() = default;
value::value(std::nullptr_t) : held_(std::in_place_type<std::nullptr_t>) {}
value::value(std::int64_t integer) : held_(integer) {}
value::value(double real) : held_(real) {}
value::value(std::shared_ptr<object> thing) : held_(std::move(thing)) { budget::spend(allocation_steps); }

value::value(attributed_text text) {
  check_text_size(text.size());
  budget::spend(allocation_steps);
  budget::spend_bytes(text.size());
  held_ = std::make_shared<const attributed_text>(std::move(text));
}

value::value(std::vector<value> items, flavour as) {
  budget::spend(allocation_steps + items.size());
  int depth = 1;
  for (const value& item : items) depth = std::max(depth, depth_around(item));
  held_ = std::make_shared<const sequence>(sequence{std::move(items), as, depth});
}

value::value(mapping entries) : held_(std::make_shared<const mapping>(std::move(entries))) {
  budget::spend(allocation_steps);
}

value value::missing(std::string_view name) {
  value undefined;
  undefined.held_ = name;
  return undefined;
}

value value::of_text(std::string_view text, author by) { return attributed_text(std::string(text), by); }

value value::of_unsigned(std::uint64_t integer) {
  value result = static_cast<std::int64_t>(integer);
  if (integer > std::numeric_limits<std::int64_t>::max()) result.held_ = integer;
  return result;
}

value::value(const value&) = default;
value::value(value&&) noexcept = default;
value& value::operator=(const value&) = default;
value& value::operator=(value&&) noexcept = default;
value::~value() = default;

kind value::type() const { return huge_integer() ? kind::real : static_cast<kind>(held_.index()); }

bool value::is(flavour wanted) const {
  return is(kind::sequence) && std::get<std::shared_ptr<const sequence>>(held_)->as == wanted;
}

bool value::is_true() const {
  if (is_number()) return as_real() != 0;
  if (is(kind::string)) return !as_text().empty();
  if (is(kind::sequence)) return is(flavour::generator) || !as_items().empty();
  if (is(kind::mapping)) return !as_mapping().entries().empty();
  return is(kind::object);
}

std::int64_t value::as_integer() const {
  if (!is_whole()) fail_as("an integer");
  return is(kind::boolean) ? std::int64_t{std::get<bool>(held_)} : std::get<std::int64_t>(held_);
}

double value::as_real() const {
  if (!is_number()) fail_as("a number");
  if (const auto huge = huge_integer()) return static_cast<double>(*huge);
  return is_whole() ? static_cast<double>(as_integer()) : std::get<double>(held_);
}

const attributed_text& value::as_text() const {
  if (!is(kind::string)) fail_as("a string");
  return *std::get<std::shared_ptr<const attributed_text>>(held_);
}

const std::vector<value>& value::as_items() const {
  if (!is(kind::sequence)) fail_as("a list");
  return std::get<std::shared_ptr<const sequence>>(held_)->items;
}

const mapping& value::as_mapping() const {
  if (!is(kind::mapping)) fail_as("a mapping");
  return *std::get<std::shared_ptr<const mapping>>(held_);
}

object& value::as_object() const {
  if (!is(kind::object)) fail_as("a function or a namespace");
  return *std::get<std::shared_ptr<object>>(held_);
}

std::optional<std::uint64_t> value::huge_integer() const {
  const auto* huge = std::get_if<std::uint64_t>(&held_);
  return huge != nullptr ? std::optional(*huge) : std::nullopt;
}

int value::depth() const {
  if (is(kind::sequence)) return std::get<std::shared_ptr<const sequence>>(held_)->depth;
  if (is(kind::mapping)) return as_mapping().depth();
  return is(kind::object) ? as_object().depth() : 0;
}

void value::fail_as(std::string_view wanted) const {
  if (const auto* name = std::get_if<std::string_view>(&held_); name != nullptr && !name->empty()) {
    fail<template_error>("'{}' is undefined", *name);
  }
  constexpr std::array descriptions = {"an undefined value", "none",   "a boolean", "an integer", "a float",
                                       "a string",           "a list", "a mapping", "an object"};
  fail<template_error>(
      "expected {}, not {}", wanted,
      is(flavour::generator) ? "a generator" : descriptions[static_cast<std::size_t>(type())]);
}

void mapping::set(const value& key, value item) {
  if (key.is(flavour::list) || key.is(kind::mapping)) key.fail_as("a key");
  budget::spend(allocation_steps);
  depth_ = std::max({depth_, depth_around(key), depth_around(item)});
  if (const std::size_t position = position_of(key); position < entries_.size()) {
    entries_[position].second = std::move(item);
    return;
  }
  if (key.is(kind::string)) string_keys_.emplace(key.as_view(), entries_.size());
  entries_.emplace_back(key, std::move(item));
}

std::size_t mapping::position_of(const value& key) const {
  if (key.is(kind::string)) {
    budget::spend_bytes(key.as_text().size());
    const auto found = string_keys_.find(key.as_view());
    return found == string_keys_.end() ? entries_.size() : found->second;
  }
  std::size_t position = 0;
  while (position < entries_.size() && !equal(entries_[position].first, key)) ++position;
  return position;
}

const value* mapping::find(const value& key) const {
  const std::size_t position = position_of(key);
  return position < entries_.size() ? &entries_[position].second : nullptr;
}

const value* mapping::find(std::string_view key) const {
  const auto found = string_keys_.find(key);
  return found == string_keys_.end() ? nullptr : &entries_[found->second].second;
}

const value* arguments::find(std::size_t position, std::string_view name) const {
  return position < positional.size() ? &positional[position] : named.find(name);
}

const value& arguments::required(std::size_t position, std::string_view name) const {
  const value* given = find(position, name);
  if (given == nullptr) fail<template_error>("the argument '{}' is missing", name);
  return *given;
}

value arguments::optional(std::size_t position, std::string_view name, const value& fallback) const {
  const value* given = find(position, name);
  return given != nullptr ? *given : fallback;
}

value object::attribute(std::string_view /*name*/) const { return {}; }

void object::assign(std::string_view name, const value& /*item*/) {
  fail<template_error>("'{}' can be set only on a namespace", name);
}

value object::call(const arguments& /*given*/) {
  fail<template_error>("only a function or a macro can be called");
}

items_of::items_of(const value& iterable) : sequence_(iterable) {
  if (iterable.is(kind::sequence)) return;
  std::vector<value> items;
  if (iterable.is(kind::mapping)) {
    for (const auto& entry : iterable.as_mapping().entries()) items.push_back(entry.first);
  } else if (iterable.is(kind::string)) {
    const attributed_text& text = iterable.as_text();
    for (std::size_t at = 0; at < text.size(); at += items.back().as_text().size()) {
      items.emplace_back(text.substr(at, first_character(text.view().substr(at)).size));
    }
  } else if (!iterable.is(kind::undefined)) {
    iterable.fail_as("something to loop over");
  }
  sequence_ = std::move(items);
}

text_builder& text_builder::append(std::string_view bytes, author by) {
  make_room(bytes.size());
  text_.append(bytes, by);
  return *this;
}

text_builder& text_builder::append(const attributed_text& text, std::size_t first, std::size_t count) {
  make_room(std::min(count, text.size() - first));
  text_.append(text, first, count);
  return *this;
}

text_builder& text_builder::repeat(const attributed_text& text, std::int64_t times) {
  if (text.empty() || times <= 0) return *this;
  check_text_size(std::min<std::size_t>(times, max_text_bytes + 1) * text.size());
  while (times-- > 0) append(text);
  return *this;
}

void text_builder::make_room(std::size_t bytes) const {
  check_text_size(text_.size() + bytes);
  budget::spend_bytes(bytes);
}

}  // namespace strata::detail::jinja
