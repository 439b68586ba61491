#pragma once

// Jinja's built-in filters, tests and global functions, and the Python methods that templates may call.

#include <functional>
#include <span>

#include "value.hpp"

namespace strata::detail::jinja {

/// A named filter, test or method. `subject` is the value that it is applied to.
struct builtin {
  std::string_view name;
  value (*apply)(const value& subject, const arguments& given);
};

/// Null if `table` has no such entry.
const builtin* find_builtin(std::span<const builtin> table, std::string_view name);

std::span<const builtin> scalar_filters();
std::span<const builtin> sequence_filters();

/// Evaluate `subject | name(given)` and `subject is name(given)` respectively.
value apply_filter(std::string_view name, const value& subject, const arguments& given);
bool apply_test(std::string_view name, const value& subject, const arguments& given);

/// Returns the method `name` of a string, list or mapping as a callable value, or undefined if there is none.
value bound_method(const value& owner, std::string_view name);

/// Returns a mapping's entries as (key, value) tuples.
std::vector<value> pairs_of(const mapping& entries);

/// Wraps `body` as a value that a template can call. `depth` is one more than the greatest `value::depth`
/// among the values that `body` captures.
value make_function(std::function<value(const arguments&)> body, int depth = 1);

/// Jinja's `range`, `dict`, `joiner` and `cycler`.
mapping global_functions();

/// Python's `dict(...)`.
mapping make_mapping(const arguments& given);

}  // namespace strata::detail::jinja
