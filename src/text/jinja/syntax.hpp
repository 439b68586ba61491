#pragma once

// The tree that the parser builds and the interpreter walks.

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "operators.hpp"
#include "value.hpp"

namespace strata::detail::jinja {

/// The kinds of expression, each with the fields that it uses.
enum class form {
  constant,     ///< `constant`.
  variable,     ///< `name`.
  list,         ///< The operands.
  tuple,        ///< The operands.
  dict,         ///< Keys and values in turn.
  attribute,    ///< Owner; `name`, which `constant` holds too.
  item,         ///< Owner, key.
  slice,        ///< Owner, start, stop, step.
  call,         ///< Callee, then arguments.
  filter,       ///< Subject, then arguments; `name`.
  test,         ///< Subject, then arguments; `name`.
  negation,     ///< One operand.
  conjunction,  ///< Operands joined by `and`.
  disjunction,  ///< Operands joined by `or`.
  arithmetic,   ///< Operands, with `operations` between them, from left to right.
  comparison,   ///< Likewise, chained as in `a < b < c`.
  conditional,  ///< Value, condition, alternative.
};

struct expression {
  form type = form::constant;
  int line = 0;
  int depth = 1;
  std::string name;
  value constant;
  std::vector<expression> operands;
  std::vector<operation> operations;
  std::string keyword;  ///< As an argument: its name, "*", "**" or nothing.
};

struct statement;
using block = std::vector<statement>;

/// `{{ }}`, and plain text.
struct output {
  expression printed;
};

struct branch {
  expression condition;
  block body;
};

/// `if`. An `else` is a last branch that is always taken.
struct choice {
  std::vector<branch> branches;
};

struct loop {
  expression target;
  expression iterable;
  std::optional<expression> condition;
  bool recursive = false;
  block body;
  block otherwise;
};

/// `set`. The target is a variable, a namespace's attribute, or a tuple of targets.
struct assignment {
  expression target;
  expression source;
};

/// The variable through which the filters of a `capture` read its text. No template can spell it.
inline constexpr std::string_view captured_text = "captured text";

/// A block rendered to a string and put through filters: `set` gives it to a target, and `filter` prints it.
struct capture {
  std::optional<expression> target;
  expression result;
  block body;
};

struct parameter {
  std::string name;
  std::optional<expression> fallback;
};

struct macro {
  std::string name;
  std::vector<parameter> parameters;
  bool takes_varargs = false;
  bool takes_kwargs = false;
  block body;
};

/// `call`: prints a call that is handed the block as the macro `caller`.
struct call_block {
  expression call;
  macro caller;
};

/// `with`, and transformers' `generation`: a block with variables of its own.
struct scoped_block {
  std::vector<assignment> assignments;
  block body;
};

/// How a block ends. As a statement, `continue` or `break`.
enum class jump { none, next_item, leave_loop };

struct statement {
  int line = 0;
  std::variant<output, choice, loop, assignment, capture, macro, call_block, scoped_block, jump> action;
};

/// Throws `error`, naming the line, if `source` is not a template or is over the limits.
block parse(std::string_view source);

}  // namespace strata::detail::jinja
