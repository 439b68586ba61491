#pragma once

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

/// `left OPERATION right`, as Python gives it. An integer that overflows 64 bits is a `template_error`.
value operate(const value& left, operation what, const value& right);

bool equal(const value& left, const value& right);
bool less(const value& left, const value& right);
bool contains(const value& container, const value& item);
std::size_t length(const value& container);

/// Python's `int` of a number.
std::int64_t truncate_number(const value& number);

/// `owner.name` and `owner[key]`. Each falls back on the other, and then gives undefined.
value attribute_of(const value& owner, const value& name);
value item_of(const value& owner, const value& key);

/// `owner[start:stop:step]`, with none for a bound that is left out.
value slice_of(const value& owner, const value& start, const value& stop, const value& step);

}  // namespace strata::detail::jinja
