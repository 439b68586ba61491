#pragma once

// Variable scopes of a running template, and the `namespace()` and `loop` objects.

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "value.hpp"

namespace strata::detail::jinja {

/// The variables of a template, a macro call or one loop iteration. Other names are looked up in the parent.
class scope {
 public:
  explicit scope(std::shared_ptr<const scope> parent) : parent_(std::move(parent)) {}

  void set(std::string_view name, value item);
  /// Searches this scope and its ancestors. If none has `name`, returns an undefined value with that name.
  value find(std::string_view name) const;

 private:
  std::shared_ptr<const scope> parent_;
  std::map<std::string, value, std::less<>> variables_;
};

/// Returns the object that Jinja's `namespace()` creates. It refers to `attributes`, which must outlive it.
value make_namespace(scope& attributes);

/// Renders a `recursive` loop's body again, over other items.
using loop_recursion = std::function<value(const value& items)>;

/// Jinja's `loop` variable, with `loop.index`, `loop.last` and so on.
class loop_state final : public object {
 public:
  /// `level` is the recursion depth in a `recursive` loop. `recurse` is empty for an ordinary loop.
  loop_state(value items, std::int64_t level, loop_recursion recurse);

  void move_to(std::size_t index) { index_ = index; }

  value attribute(std::string_view name) const override;
  value call(const arguments& given) override;
  bool is_callable() const override { return true; }
  int depth() const override { return items_.depth() + 1; }

 private:
  value items_;
  std::int64_t level_;
  loop_recursion recurse_;
  std::size_t index_ = 0;
};

}  // namespace strata::detail::jinja
