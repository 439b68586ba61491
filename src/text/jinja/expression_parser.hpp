#pragma once

#include <initializer_list>

#include "lexer.hpp"
#include "syntax.hpp"

namespace strata::detail::jinja {

/// A read position in the lexer's tokens. A `wanted` argument is the text of a name or a symbol. `expect`
/// throws `template_error` if the next token is something else.
class token_cursor {
 public:
  explicit token_cursor(std::vector<token> tokens) : tokens_(std::move(tokens)) {}

  const token& peek(std::size_t ahead = 0) const;
  const token& take();
  bool at(std::string_view wanted, std::size_t ahead = 0) const;
  bool accept(std::string_view wanted);
  void expect(std::string_view wanted);
  const token& expect(lexeme type, std::string_view description);
  [[noreturn]] void fail_expecting(std::string_view description) const;

 private:
  std::vector<token> tokens_;
  std::size_t next_ = 0;
};

/// A recursive-descent parser for Jinja expressions.
class expression_parser {
 public:
  explicit expression_parser(token_cursor& tokens) : tokens_(tokens) {}

  /// Whether to parse `a if b else c`. Exclude it where `if` starts something else, as in `for x in xs if c`.
  enum class conditionals { allowed, excluded };

  expression single();
  /// Parses one expression, or several separated by commas, which form a tuple without parentheses.
  expression single_or_tuple(conditionals rule = conditionals::allowed);
  /// Parses the assignment target of a `set` or a `for`.
  expression target();
  /// Parses a filter, `subject | NAME(...)`, starting at NAME.
  expression filter(expression subject);
  expression variable(std::string_view name) const;
  expression constant(value held) const;

 private:
  struct spelt_operation {
    std::string_view spelling;
    operation meaning;
  };
  using parser = expression (expression_parser::*)();

  // One function for each precedence level, from the lowest to the highest.
  expression disjunction();
  expression conjunction();
  expression negation();
  expression comparison();
  expression sum();
  expression concatenation();
  expression product();
  expression power();
  expression filtered();
  expression signed_operand();
  expression primary();

  expression joined_by(std::string_view word, form type, parser operand);
  expression chain(form type, std::initializer_list<spelt_operation> operations, parser operand);
  const spelt_operation* accept_operation(std::initializer_list<spelt_operation> operations);
  expression suffixes(expression owner);
  expression target_element();
  expression attribute(expression owner);
  expression subscript(expression owner);
  expression test(expression subject);
  expression named();
  expression number();
  expression collection(form type, std::string_view closer);
  void append_arguments(expression& call);
  expression wrap(form type, expression first) const;

  token_cursor& tokens_;
  int depth_ = 0;
};

}  // namespace strata::detail::jinja
