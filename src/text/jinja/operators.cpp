#include "operators.hpp"

#include <algorithm>
#include <cmath>
#include <compare>

#include "../unicode.hpp"
#include "builtins.hpp"
#include "printing.hpp"
#include "strings.hpp"

namespace strata::detail::jinja {
namespace {

bool are_alike_sequences(const value& left, const value& right) {
  return (left.is(flavour::list) && right.is(flavour::list)) ||
         (left.is(flavour::tuple) && right.is(flavour::tuple));
}

std::partial_ordering compare(const value& left, const value& right) {
  budget::spend();
  if (left.is_whole() && right.is_whole()) return left.as_integer() <=> right.as_integer();
  if (left.is_number()) return left.as_real() <=> right.as_real();
  if (left.is(kind::string)) {
    budget::spend_bytes(left.as_text().size());
    return left.as_view() <=> right.as_view();
  }
  if (!are_alike_sequences(left, right)) left.fail_as("two values that can be ordered");
  const auto& [ours, theirs] = std::tie(left.as_items(), right.as_items());
  const auto [a, b] = std::mismatch(ours.begin(), ours.end(), theirs.begin(), theirs.end(), equal);
  if (a != ours.end() && b != theirs.end()) return compare(*a, *b);
  return ours.size() <=> theirs.size();
}

bool equal_mappings(const mapping& left, const mapping& right) {
  return left.entries().size() == right.entries().size() &&
         std::all_of(left.entries().begin(), left.entries().end(), [&](const mapping::entry& entry) {
           const value* other = right.find(entry.first);
           return other != nullptr && equal(entry.second, *other);
         });
}

/// Converts C++'s remainder to Python's. Python's division rounds down, so its remainder has the divisor's
/// sign.
template <class Number>
Number floored_remainder(Number truncated, Number divisor) {
  return truncated != 0 && (truncated < 0) != (divisor < 0) ? truncated + divisor : truncated;
}

double modulo(double left, double right) { return floored_remainder(std::fmod(left, right), right); }

std::int64_t modulo(std::int64_t left, std::int64_t right) {
  return right == -1 ? 0 : floored_remainder(left % right, right);
}

double floored_quotient(double left, double right) {
  return std::round((left - modulo(left, right)) / right);
}

std::int64_t floored_quotient(std::int64_t left, std::int64_t right) {
  return left / right - (modulo(left, right) != left % right ? 1 : 0);
}

double power(double base, double exponent) { return std::pow(base, exponent); }

std::int64_t power(std::int64_t base, std::int64_t exponent) {
  if (exponent == 0) return 1;
  const std::int64_t root = power(base, exponent / 2);
  return root * root * (exponent % 2 == 1 ? base : 1);
}

/// Applies an arithmetic operator. For integers, the caller has already checked that the result fits.
template <class Number>
Number calculate(Number left, operation what, Number right) {
  switch (what) {
    case operation::add:
      return left + right;
    case operation::subtract:
      return left - right;
    case operation::multiply:
      return left * right;
    case operation::divide:
      return left / right;
    case operation::floor_divide:
      return floored_quotient(left, right);
    case operation::modulo:
      return modulo(left, right);
    default:
      return power(left, right);
  }
}

/// Throws if `estimate`, the result computed in floating point, would not fit in an int64. The limit is far
/// enough below 2^63 to cover any rounding error in the estimate.
void check_fits_integer(double estimate) {
  if (std::isnan(estimate) || std::abs(estimate) > 9.2e18)
    fail<template_error>("an integer overflows 64 bits");
}

value arithmetic(const value& left, operation what, const value& right) {
  const bool divides =
      what == operation::divide || what == operation::floor_divide || what == operation::modulo;
  if (divides && right.as_real() == 0) fail<template_error>("division by zero");
  const double real = calculate(left.as_real(), what, right.as_real());
  const bool fractional = what == operation::divide || (what == operation::power && right.as_real() < 0);
  if (fractional || !left.is_whole() || !right.is_whole()) return real;
  check_fits_integer(real);
  return calculate(left.as_integer(), what, right.as_integer());
}

value add(const value& left, const value& right) {
  if (left.is(kind::string)) return text_builder().append(left.as_text()).append(right.as_text()).take();
  if (!left.is(kind::sequence)) return arithmetic(left, operation::add, right);
  if (!are_alike_sequences(left, right)) right.fail_as("a sequence of the same kind");
  std::vector<value> items = left.as_items();
  items.insert(items.end(), right.as_items().begin(), right.as_items().end());
  return {std::move(items), left.is(flavour::tuple) ? flavour::tuple : flavour::list};
}

value multiply(const value& left, const value& right) {
  if (left.is_number())
    return right.is_number() ? arithmetic(left, operation::multiply, right) : multiply(right, left);
  if (left.is(kind::string)) return text_builder().repeat(left.as_text(), right.as_integer()).take();
  const std::vector<value>& once = left.as_items();
  const std::int64_t times = once.empty() ? 0 : std::clamp<std::int64_t>(right.as_integer(), 0, INT32_MAX);
  budget::spend(times * once.size());
  std::vector<value> items;
  for (std::int64_t i = 0; i < times; ++i) items.insert(items.end(), once.begin(), once.end());
  return {std::move(items), left.is(flavour::tuple) ? flavour::tuple : flavour::list};
}

/// The indices that a slice selects: `count` of them, starting at `first`, `step` apart.
struct stride {
  std::int64_t first = 0;
  std::int64_t step = 1;
  std::int64_t count = 0;
};

stride resolve_slice(std::int64_t size, const value& start, const value& stop, const value& by) {
  const std::int64_t step = by.is(kind::none) ? 1 : std::clamp(by.as_integer(), -size - 1, size + 1);
  if (step == 0) fail<template_error>("a slice's step is zero");
  const std::int64_t lowest = step > 0 ? 0 : -1;
  const std::int64_t highest = size + lowest;
  const auto resolve = [&](const value& bound, std::int64_t fallback) {
    if (bound.is(kind::none)) return fallback;
    return std::clamp(bound.as_integer() + (bound.as_integer() < 0 ? size : 0), lowest, highest);
  };
  const std::int64_t first = resolve(start, step > 0 ? lowest : highest);
  const std::int64_t last = resolve(stop, step > 0 ? highest : lowest);
  return {first, step, std::max<std::int64_t>(0, (last - first + step + (step > 0 ? -1 : 1)) / step)};
}

value slice_text(const attributed_text& text, const stride& picks) {
  const std::string_view bytes = text.view();
  std::size_t at = offset_of_character(bytes, std::max<std::int64_t>(picks.first, 0));
  if (picks.step == 1) return text.substr(at, offset_of_character(bytes.substr(at), picks.count));
  text_builder out;
  for (std::int64_t i = 0; i < picks.count; ++i) {
    out.append(text, at, first_character(bytes.substr(at)).size);
    if (picks.step > 0) at += offset_of_character(bytes.substr(at), picks.step);
    for (std::int64_t back = picks.step; back < 0 && at > 0; ++back)
      at -= last_character(bytes.substr(0, at)).size;
  }
  return out.take();
}

value own_attribute(const value& owner, std::string_view name) {
  return owner.is(kind::object) ? owner.as_object().attribute(name) : bound_method(owner, name);
}

value own_item(const value& owner, const value& key) {
  if (owner.is(kind::mapping)) {
    const value* found = owner.as_mapping().find(key);
    return found != nullptr ? *found : value();
  }
  if (!key.is_whole() || !(owner.is(kind::string) || owner.is(flavour::list) || owner.is(flavour::tuple)))
    return {};
  const auto size = static_cast<std::int64_t>(length(owner));
  const std::int64_t index = key.as_integer() + (key.as_integer() < 0 ? size : 0);
  if (index < 0 || index >= size) return {};
  return owner.is(kind::string) ? slice_text(owner.as_text(), {index, 1, 1}) : owner.as_items()[index];
}

}  // namespace

value operate(const value& left, operation what, const value& right) {
  budget::spend();
  switch (what) {
    case operation::add:
      return add(left, right);
    case operation::multiply:
      return multiply(left, right);
    case operation::modulo:
      return left.is(kind::string) ? format_percent(left.as_text(), right) : arithmetic(left, what, right);
    case operation::concatenate:
      return add(to_string(left), to_string(right));
    case operation::equal:
      return equal(left, right);
    case operation::not_equal:
      return !equal(left, right);
    case operation::less:
      return std::is_lt(compare(left, right));
    case operation::less_or_equal:
      return std::is_lteq(compare(left, right));
    case operation::greater:
      return std::is_gt(compare(left, right));
    case operation::greater_or_equal:
      return std::is_gteq(compare(left, right));
    case operation::in:
      return contains(right, left);
    case operation::not_in:
      return !contains(right, left);
    default:
      return arithmetic(left, what, right);
  }
}

bool equal(const value& left, const value& right) {
  budget::spend();
  if (left.is_number() && right.is_number()) return std::is_eq(compare(left, right));
  if (left.type() != right.type()) return false;
  switch (left.type()) {
    case kind::string:
      return left.as_text().size() == right.as_text().size() && std::is_eq(compare(left, right));
    case kind::sequence:
      return are_alike_sequences(left, right) &&
             std::equal(left.as_items().begin(), left.as_items().end(), right.as_items().begin(),
                        right.as_items().end(), equal);
    case kind::mapping:
      return equal_mappings(left.as_mapping(), right.as_mapping());
    case kind::object:
      return &left.as_object() == &right.as_object();
    default:
      return true;
  }
}

bool less(const value& left, const value& right) { return std::is_lt(compare(left, right)); }

bool contains(const value& container, const value& item) {
  if (container.is(kind::string))
    return search(container.as_view(), item.as_view()) != std::string_view::npos;
  if (container.is(kind::mapping)) return container.as_mapping().find(item) != nullptr;
  const items_of items(container);
  return std::any_of(items.begin(), items.end(), [&](const value& held) { return equal(held, item); });
}

std::size_t length(const value& container) {
  if (container.is(kind::undefined)) return 0;
  if (container.is(kind::mapping)) return container.as_mapping().entries().size();
  if (container.is(flavour::list) || container.is(flavour::tuple)) return container.as_items().size();
  if (!container.is(kind::string)) container.fail_as("something with a length");
  budget::spend_bytes(container.as_text().size());
  return count_characters(container.as_view());
}

std::int64_t truncate_number(const value& number) {
  if (number.is_whole()) return number.as_integer();
  check_fits_integer(number.as_real());
  return static_cast<std::int64_t>(number.as_real());
}

value attribute_of(const value& owner, const value& name) {
  if (owner.is(kind::undefined)) owner.fail_as("something with attributes");
  value found = own_attribute(owner, name.as_view());
  return found.is(kind::undefined) ? own_item(owner, name) : std::move(found);
}

value item_of(const value& owner, const value& key) {
  if (owner.is(kind::undefined)) owner.fail_as("something with items");
  value found = own_item(owner, key);
  return found.is(kind::undefined) && key.is(kind::string) ? own_attribute(owner, key.as_view())
                                                           : std::move(found);
}

value slice_of(const value& owner, const value& start, const value& stop, const value& step) {
  const stride picks = resolve_slice(static_cast<std::int64_t>(length(owner)), start, stop, step);
  if (owner.is(kind::string)) return slice_text(owner.as_text(), picks);
  const std::vector<value>& all = owner.as_items();
  std::vector<value> items;
  items.reserve(picks.count);
  for (std::int64_t i = 0; i < picks.count; ++i) items.push_back(all[picks.first + i * picks.step]);
  return {std::move(items), owner.is(flavour::tuple) ? flavour::tuple : flavour::list};
}

}  // namespace strata::detail::jinja
