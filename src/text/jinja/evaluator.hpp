#pragma once

#include "scope.hpp"
#include "syntax.hpp"

namespace strata::detail::jinja {

/// Evaluates Jinja expressions.
class evaluator {
 public:
  value evaluate(const expression& node, const scope& variables);

  /// Evaluates the arguments of a call, a filter or a test.
  arguments arguments_of(const expression& call, const scope& variables);

  /// Counts one level of recursion until the result is destroyed, and records `line` for error messages.
  [[nodiscard]] nesting enter(int line);
  int line() const { return line_; }

 private:
  value collect(const expression& node, const scope& variables);
  value look_up(const expression& node, const scope& variables);
  value invoke(const expression& node, const scope& variables);
  value short_circuit(const expression& node, const scope& variables);
  value calculate(const expression& node, const scope& variables);
  bool compare(const expression& node, const scope& variables);

  int depth_ = 0;
  int line_ = 1;
};

}  // namespace strata::detail::jinja
