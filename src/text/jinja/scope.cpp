#include "scope.hpp"

#include "builtins.hpp"

namespace strata::detail::jinja {
namespace {

class namespace_handle final : public object {
 public:
  explicit namespace_handle(scope& attributes) : attributes_(attributes) {}

  value attribute(std::string_view name) const override {
    value found = attributes_.find(name);
    return found.is(kind::undefined) ? value() : std::move(found);
  }
  void assign(std::string_view name, const value& item) override { attributes_.set(name, item); }

 private:
  scope& attributes_;
};

}  // namespace

void scope::set(std::string_view name, value item) {
  if (const auto found = variables_.find(name); found != variables_.end()) {
    found->second = std::move(item);
  } else {
    budget::spend_bytes(sizeof(*found) + name.size());
    variables_.emplace(name, std::move(item));
  }
}

value scope::find(std::string_view name) const {
  for (const scope* level = this; level != nullptr; level = level->parent_.get()) {
    if (const auto found = level->variables_.find(name); found != level->variables_.end())
      return found->second;
  }
  return value::missing(name);
}

value make_namespace(scope& attributes) { return {std::make_shared<namespace_handle>(attributes)}; }

loop_state::loop_state(value items, std::int64_t level, loop_recursion recurse)
    : items_(std::move(items)), level_(level), recurse_(std::move(recurse)) {}

value loop_state::attribute(std::string_view name) const {
  const std::vector<value>& items = items_.as_items();
  const std::size_t remaining = items.size() - index_ - 1;
  if (name == "index0") return value::of_size(index_);
  if (name == "index") return value::of_size(index_ + 1);
  if (name == "first") return index_ == 0;
  if (name == "last") return remaining == 0;
  if (name == "length") return value::of_size(items.size());
  if (name == "revindex0") return value::of_size(remaining);
  if (name == "revindex") return value::of_size(remaining + 1);
  if (name == "previtem" && index_ > 0) return items[index_ - 1];
  if (name == "nextitem" && remaining > 0) return items[index_ + 1];
  if (name == "depth0") return level_;
  if (name == "depth") return level_ + 1;
  if (name != "cycle") return {};
  return make_function([index = index_](const arguments& given) {
    return given.required(given.positional.empty() ? 0 : index % given.positional.size(), "items");
  });
}

value loop_state::call(const arguments& given) {
  if (!recurse_) fail<template_error>("only a loop marked 'recursive' can be called");
  return recurse_(given.required(0, "iterable"));
}

}  // namespace strata::detail::jinja
