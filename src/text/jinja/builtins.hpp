#pragma once

#include <functional>
#include <span>

#include "value.hpp"

namespace strata::detail::jinja {

/// A filter, a test or a method: each works on a subject, with arguments.
struct builtin {
  std::string_view name;
  value (*apply)(const value& subject, const arguments& given);
};

/// Null if `table` has no such entry.
const builtin* find_builtin(std::span<const builtin> table, std::string_view name);

std::span<const builtin> scalar_filters();
std::span<const builtin> sequence_filters();

/// `subject | name(given)` and `subject is name(given)`.
value apply_filter(std::string_view name, const value& subject, const arguments& given);
bool apply_test(std::string_view name, const value& subject, const arguments& given);

/// The method `name` of a string, a list or a mapping, ready to call. Undefined if there is none.
value bound_method(const value& owner, std::string_view name);

/// A mapping's entries, as tuples.
std::vector<value> pairs_of(const mapping& entries);

/// Something that a template can call. `depth` is that of the values that `body` holds, plus one.
value make_function(std::function<value(const arguments&)> body, int depth = 1);

/// Jinja's `range`, `dict`, `joiner` and `cycler`.
mapping global_functions();

/// Python's `dict(...)`.
mapping make_mapping(const arguments& given);

}  // namespace strata::detail::jinja
