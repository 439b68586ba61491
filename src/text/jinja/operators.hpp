#pragma once

// Jinja's operators, attribute access and slicing, with Python's semantics.

#include "value.hpp"

namespace strata::detail::jinja {

enum class operation {
  add,
  subtract,
  multiply,
  divide,
  floor_divide,
  modulo,
  power,
  concatenate,
  equal,
  not_equal,
  less,
  less_or_equal,
  greater,
  greater_or_equal,
  in,
  not_in,
};

/// Applies a binary operator as Python does, except that an integer that overflows 64 bits throws
/// `template_error`.
value operate(const value& left, operation what, const value& right);

bool equal(const value& left, const value& right);
bool less(const value& left, const value& right);
bool contains(const value& container, const value& item);
std::size_t length(const value& container);

/// Python's `int` of a number.
std::int64_t truncate_number(const value& number);

/// Evaluate `owner.name` and `owner[key]`. As in Jinja, each falls back on the other kind of look-up, and
/// returns undefined if both fail.
value attribute_of(const value& owner, const value& name);
value item_of(const value& owner, const value& key);

/// Evaluates `owner[start:stop:step]`. An omitted bound is passed as `none`.
value slice_of(const value& owner, const value& start, const value& stop, const value& step);

}  // namespace strata::detail::jinja
