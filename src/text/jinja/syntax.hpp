#pragma once

// The syntax tree of a Jinja template, which the parser builds and the interpreter walks.

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "operators.hpp"
#include "value.hpp"

namespace strata::detail::jinja {

/// The kinds of expression. Each comment lists what `expression::operands` holds, and any other fields used.
enum class form {
  constant,     ///< No operands; the value is in `constant`.
  variable,     ///< No operands; uses `name`.
  list,         ///< The items.
  tuple,        ///< The items.
  dict,         ///< Alternating keys and values.
  attribute,    ///< The owner. The attribute's name is in both `name` and `constant`.
  item,         ///< Owner, key.
  slice,        ///< Owner, start, stop, step.
  call,         ///< Callee, then arguments.
  filter,       ///< The subject, then the arguments. `name` is the filter.
  test,         ///< The subject, then the arguments. `name` is the test.
  negation,     ///< One operand.
  conjunction,  ///< Operands joined by `and`.
  disjunction,  ///< Operands joined by `or`.
  arithmetic,   ///< Operands, with `operations` between them, from left to right.
  comparison,   ///< Like `arithmetic`, but chained as in `a < b < c`.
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
  /// For a call's argument: its keyword, "*" or "**" to unpack it, or empty if positional.
  std::string keyword;
};

struct statement;
using block = std::vector<statement>;

/// Prints an expression. It represents both `{{ }}` and literal text.
struct output {
  expression printed;
};

struct branch {
  expression condition;
  block body;
};

/// An `if` statement. An `else` is stored as a last branch whose condition is always true.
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

/// A `set` statement. The target is a variable, a namespace's attribute, or a tuple of targets.
struct assignment {
  expression target;
  expression source;
};

/// The hidden variable that holds a `capture`'s rendered body for its filters. The name contains a space, so
/// no template can refer to it.
inline constexpr std::string_view captured_text = "captured text";

/// A block that is rendered to a string and passed through filters. `{% set %}` assigns the result to
/// `target`, and `{% filter %}` prints it.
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

/// A `{% call %}` block: prints the result of `call`, which receives the block's body as the macro `caller`.
struct call_block {
  expression call;
  macro caller;
};

/// A block with its own variable scope: `{% with %}`, or transformers' `{% generation %}`.
struct scoped_block {
  std::vector<assignment> assignments;
  block body;
};

/// How a block finished: normally, by `continue` or by `break`. It also represents those two statements.
enum class jump { none, next_item, leave_loop };

struct statement {
  int line = 0;
  std::variant<output, choice, loop, assignment, capture, macro, call_block, scoped_block, jump> action;
};

/// Parses a template. Throws `error`, with the line number, if `source` is invalid or exceeds a limit.
block parse(std::string_view source);

}  // namespace strata::detail::jinja
