#pragma once

#include <initializer_list>

#include "lexer.hpp"
#include "syntax.hpp"

namespace strata::detail::jinja {

/// A position in a template's tokens. What is `wanted` is a name or a symbol; what is missing is a
/// `template_error`.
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

/// Jinja's expressions, by recursive descent.
class expression_parser {
 public:
  explicit expression_parser(token_cursor& tokens) : tokens_(tokens) {}

  /// Where an `if` would begin something else, as in a `for`, leave conditionals out.
  enum class conditionals { allowed, excluded };

  expression single();
  /// One expression, or a tuple of several with commas and no brackets.
  expression single_or_tuple(conditionals rule = conditionals::allowed);
  /// What `set` and `for` assign to.
  expression target();
  /// `subject | NAME(...)`, from the name onwards.
  expression filter(expression subject);
  expression variable(std::string_view name) const;
  expression constant(value held) const;

 private:
  struct spelt_operation {
    std::string_view spelling;
    operation meaning;
  };
  using parser = expression (expression_parser::*)();

  // From the loosest binding to the tightest.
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
