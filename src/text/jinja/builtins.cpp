#include "builtins.hpp"

#include <algorithm>

#include "operators.hpp"
#include "strings.hpp"

namespace strata::detail::jinja {
namespace {

template <kind Kind>
value is_kind(const value& subject, const arguments& /*given*/) {
  return subject.is(Kind);
}

template <operation Comparison>
value compares(const value& subject, const arguments& given) {
  return operate(subject, Comparison, given.required(0, "other"));
}

bool leaves_remainder(const value& subject, const value& divisor, std::int64_t remainder) {
  return equal(operate(subject, operation::modulo, divisor), remainder);
}

bool is_iterable(const value& subject) {
  return subject.is(kind::undefined) || subject.is(kind::string) || subject.is(kind::sequence) ||
         subject.is(kind::mapping);
}

value is_same_as(const value& subject, const arguments& given) {
  const value& other = given.required(0, "other");
  if (subject.type() != other.type()) return false;
  if (subject.is(kind::sequence)) return &subject.as_items() == &other.as_items();
  if (subject.is(kind::mapping)) return &subject.as_mapping() == &other.as_mapping();
  return equal(subject, other);
}

constexpr builtin tests[] = {
    {"defined", [](auto& x, auto&) -> value { return !x.is(kind::undefined); }},
    {"undefined", is_kind<kind::undefined>},
    {"none", is_kind<kind::none>},
    {"string", is_kind<kind::string>},
    {"mapping", is_kind<kind::mapping>},
    {"boolean", is_kind<kind::boolean>},
    {"integer", is_kind<kind::integer>},
    {"float", is_kind<kind::real>},
    {"number", [](auto& x, auto&) -> value { return x.is_number(); }},
    {"true", [](auto& x, auto&) -> value { return x.is(kind::boolean) && x.is_true(); }},
    {"false", [](auto& x, auto&) -> value { return x.is(kind::boolean) && !x.is_true(); }},
    {"iterable", [](auto& x, auto&) -> value { return is_iterable(x); }},
    {"sequence", [](auto& x, auto&) -> value { return is_iterable(x) && !x.is(flavour::generator); }},
    {"callable", [](auto& x, auto&) -> value { return x.is(kind::object) && x.as_object().is_callable(); }},
    {"lower",
     [](auto& x, auto&) -> value { return x.is(kind::string) && has_case(x.as_text(), casing::lower); }},
    {"upper",
     [](auto& x, auto&) -> value { return x.is(kind::string) && has_case(x.as_text(), casing::upper); }},
    {"even", [](auto& x, auto&) -> value { return leaves_remainder(x, std::int64_t{2}, 0); }},
    {"odd", [](auto& x, auto&) -> value { return leaves_remainder(x, std::int64_t{2}, 1); }},
    {"divisibleby",
     [](auto& x, auto& given) -> value { return leaves_remainder(x, given.required(0, "num"), 0); }},
    {"sameas", is_same_as},
    {"in", compares<operation::in>},
    {"==", compares<operation::equal>},
    {"eq", compares<operation::equal>},
    {"equalto", compares<operation::equal>},
    {"!=", compares<operation::not_equal>},
    {"ne", compares<operation::not_equal>},
    {"<", compares<operation::less>},
    {"lt", compares<operation::less>},
    {"lessthan", compares<operation::less>},
    {"<=", compares<operation::less_or_equal>},
    {"le", compares<operation::less_or_equal>},
    {">", compares<operation::greater>},
    {"gt", compares<operation::greater>},
    {"greaterthan", compares<operation::greater>},
    {">=", compares<operation::greater_or_equal>},
    {"ge", compares<operation::greater_or_equal>},
};

class function final : public object {
 public:
  function(std::function<value(const arguments&)> body, int depth) : body_(std::move(body)), depth_(depth) {}

  value call(const arguments& given) override { return body_(given); }
  bool is_callable() const override { return true; }
  int depth() const override { return depth_; }

 private:
  std::function<value(const arguments&)> body_;
  int depth_;
};

class cycler final : public object {
 public:
  explicit cycler(const std::vector<value>& items) : items_(items) {
    if (items.empty()) fail<template_error>("a cycler has no items");
  }

  value attribute(std::string_view name) const override {
    if (name == "current") return items_.as_items()[*position_];
    if (name != "next" && name != "reset") return {};
    return make_function(
        [items = items_, position = position_, reset = name == "reset"](const arguments&) {
          const std::size_t was =
              std::exchange(*position, reset ? 0 : (*position + 1) % items.as_items().size());
          return reset ? value(nullptr) : items.as_items()[was];
        },
        depth());
  }
  int depth() const override { return items_.depth() + 1; }

 private:
  value items_;
  std::shared_ptr<std::size_t> position_ = std::make_shared<std::size_t>();
};

value make_cycler(const arguments& given) { return {std::make_shared<cycler>(given.positional)}; }

value make_joiner(const arguments& given) {
  const value separator = given.optional(0, "sep", value::of_text(", ")).as_text();
  return make_function([separator, used = false](const arguments&) mutable {
    return std::exchange(used, true) ? separator : value::of_text("");
  });
}

value make_range(const arguments& given) {
  const bool from_zero = given.positional.size() < 2;
  const value start = from_zero ? std::int64_t{0} : given.positional[0].as_integer();
  const std::int64_t stop = given.required(from_zero ? 0 : 1, "stop").as_integer();
  const std::int64_t step = given.optional(2, "step", std::int64_t{1}).as_integer();
  if (step == 0) fail<template_error>("a range's step is zero");
  std::vector<value> items;
  for (value at = start; step > 0 ? at.as_integer() < stop : at.as_integer() > stop;
       at = operate(at, operation::add, step)) {
    if (std::ssize(items) == max_range) fail<template_error>("a range has more than {} items", max_range);
    items.push_back(at);
  }
  return items;
}

}  // namespace

const builtin* find_builtin(std::span<const builtin> table, std::string_view name) {
  const auto found =
      std::find_if(table.begin(), table.end(), [&](const builtin& entry) { return entry.name == name; });
  return found == table.end() ? nullptr : &*found;
}

value apply_filter(std::string_view name, const value& subject, const arguments& given) {
  const builtin* filter = find_builtin(scalar_filters(), name);
  if (filter == nullptr) filter = find_builtin(sequence_filters(), name);
  if (filter == nullptr) fail<template_error>("there is no filter {:?}", name.substr(0, max_name_bytes));
  budget::spend(2);
  return filter->apply(subject, given);
}

bool apply_test(std::string_view name, const value& subject, const arguments& given) {
  const builtin* test = find_builtin(tests, name);
  if (test == nullptr) fail<template_error>("there is no test {:?}", name.substr(0, max_name_bytes));
  budget::spend();
  return test->apply(subject, given).is_true();
}

std::vector<value> pairs_of(const mapping& entries) {
  std::vector<value> pairs;
  for (const auto& [key, item] : entries.entries())
    pairs.emplace_back(std::vector{key, item}, flavour::tuple);
  return pairs;
}

value make_function(std::function<value(const arguments&)> body, int depth) {
  return {std::make_shared<function>(std::move(body), depth)};
}

mapping make_mapping(const arguments& given) {
  mapping result;
  for (const value& source : given.positional) {
    for (const value& pair : items_of(source.is(kind::mapping) ? pairs_of(source.as_mapping()) : source)) {
      if (pair.as_items().size() != 2) pair.fail_as("a key and a value");
      result.set(pair.as_items()[0], pair.as_items()[1]);
    }
  }
  for (const auto& [key, item] : given.named.entries()) result.set(key, item);
  return result;
}

mapping global_functions() {
  mapping globals;
  globals.set(value::of_text("range"), make_function(make_range));
  globals.set(value::of_text("dict"), make_function(make_mapping));
  globals.set(value::of_text("joiner"), make_function(make_joiner));
  globals.set(value::of_text("cycler"), make_function(make_cycler));
  return globals;
}

}  // namespace strata::detail::jinja
