#include <algorithm>

#include "expression_parser.hpp"
#include "syntax.hpp"

namespace strata::detail::jinja {
namespace {

using conditionals = expression_parser::conditionals;

/// Parses Jinja statements. Each `read_` method starts after the statement's keyword, and stops before its
/// last `%}`.
class statement_parser {
 public:
  explicit statement_parser(token_cursor& tokens) : tokens_(tokens), expressions_(tokens) {}

  block whole_template() { return statements_until({}); }

 private:
  using action = decltype(statement::action);

  void end_tag() { tokens_.expect(lexeme::tag_end, "the end of the tag"); }

  /// Consumes the end of the opening tag, and parses statements up to a tag that starts with one of
  /// `closers`. That keyword is left as the next token.
  block body_until(std::initializer_list<std::string_view> closers) {
    tokens_.accept(":");
    end_tag();
    const nesting level(depth_, max_syntax_depth);
    block body = statements_until(closers);
    tokens_.expect(lexeme::statement_start, fmt::format("'{}'", *(closers.end() - 1)));
    return body;
  }

  /// Parses the single body of a statement such as `macro`, through its closing keyword. A `break` or
  /// `continue` inside it may not refer to an enclosing loop.
  block enclosed_body(std::string_view closer) {
    const bool was_in_loop = std::exchange(in_loop_, false);
    block body = body_until({closer});
    in_loop_ = was_in_loop;
    tokens_.take();
    return body;
  }

  block statements_until(std::initializer_list<std::string_view> closers) {
    const auto closes = [&](std::string_view keyword) { return tokens_.at(keyword, 1); };
    block statements;
    while (tokens_.peek().type != lexeme::end) {
      if (tokens_.peek().type == lexeme::statement_start &&
          std::any_of(closers.begin(), closers.end(), closes))
        break;
      const token& first = tokens_.take();
      if (first.type == lexeme::text) {
        statements.push_back({first.line, output{expressions_.constant(value::of_text(first.text))}});
        continue;
      }
      statements.push_back({first.line, first.type == lexeme::output_start
                                            ? output{expressions_.single_or_tuple()}
                                            : read_statement()});
      end_tag();
    }
    return statements;
  }

  action read_statement() {
    if (tokens_.accept("if")) return read_choice();
    if (tokens_.accept("for")) return read_loop();
    if (tokens_.accept("set")) return read_set();
    if (tokens_.accept("macro")) return read_macro(tokens_.expect(lexeme::name, "a name").text);
    if (tokens_.accept("call")) return read_call_block();
    if (tokens_.accept("filter")) return read_filter_block();
    if (tokens_.accept("with")) return read_with();
    if (tokens_.accept("generation")) return scoped_block{.body = enclosed_body("endgeneration")};
    if (in_loop_ && tokens_.accept("continue")) return jump::next_item;
    if (in_loop_ && tokens_.accept("break")) return jump::leave_loop;
    tokens_.fail_expecting("a statement that belongs here");
  }

  choice read_choice() {
    choice result;
    do {
      expression condition = expressions_.single_or_tuple(conditionals::excluded);
      result.branches.push_back({std::move(condition), body_until({"elif", "else", "endif"})});
    } while (tokens_.accept("elif"));
    if (tokens_.accept("else"))
      result.branches.push_back({expressions_.constant(true), body_until({"endif"})});
    tokens_.take();
    return result;
  }

  loop read_loop() {
    loop result{.target = expressions_.target()};
    tokens_.expect("in");
    result.iterable = expressions_.single_or_tuple(conditionals::excluded);
    if (tokens_.accept("if")) result.condition = expressions_.single();
    result.recursive = tokens_.accept("recursive");
    const bool was_in_loop = std::exchange(in_loop_, true);
    result.body = body_until({"else", "endfor"});
    in_loop_ = was_in_loop;
    if (tokens_.accept("else")) result.otherwise = body_until({"endfor"});
    tokens_.take();
    return result;
  }

  expression further_filters(expression subject) {
    while (tokens_.accept("|")) subject = expressions_.filter(std::move(subject));
    return subject;
  }

  action read_set() {
    expression target = expressions_.target();
    if (tokens_.accept("=")) return assignment{std::move(target), expressions_.single_or_tuple()};
    return capture{std::move(target), further_filters(expressions_.variable(captured_text)),
                   enclosed_body("endset")};
  }

  capture read_filter_block() {
    return {std::nullopt, further_filters(expressions_.filter(expressions_.variable(captured_text))),
            enclosed_body("endfilter")};
  }

  std::vector<parameter> read_parameters() {
    std::vector<parameter> parameters;
    tokens_.expect("(");
    while (!tokens_.accept(")")) {
      parameters.push_back({tokens_.expect(lexeme::name, "a parameter").text});
      if (tokens_.accept("=")) parameters.back().fallback = expressions_.single();
      if (!tokens_.accept(",") && !tokens_.at(")")) tokens_.fail_expecting("',' or ')'");
    }
    return parameters;
  }

  /// As in Jinja, a macro accepts extra arguments only if its body mentions `varargs` or `kwargs`.
  void read_macro_body(macro& definition, std::string_view closer) {
    const token* first = &tokens_.peek();
    definition.body = enclosed_body(closer);
    for (const token* word = first; word != &tokens_.peek(); ++word) {
      definition.takes_varargs |= word->type == lexeme::name && word->text == "varargs";
      definition.takes_kwargs |= word->type == lexeme::name && word->text == "kwargs";
    }
  }

  macro read_macro(const std::string& name) {
    macro result{.name = name, .parameters = read_parameters()};
    read_macro_body(result, "endmacro");
    return result;
  }

  call_block read_call_block() {
    call_block result{.caller = {.name = "caller"}};
    if (tokens_.at("(")) result.caller.parameters = read_parameters();
    result.call = expressions_.single();
    if (result.call.type != form::call) fail<template_error>("'call' needs a call");
    read_macro_body(result.caller, "endcall");
    return result;
  }

  scoped_block read_with() {
    scoped_block result;
    while (tokens_.peek().type != lexeme::tag_end) {
      if (!result.assignments.empty()) tokens_.expect(",");
      expression target = expressions_.target();
      tokens_.expect("=");
      result.assignments.push_back({std::move(target), expressions_.single()});
    }
    result.body = body_until({"endwith"});
    tokens_.take();
    return result;
  }

  token_cursor& tokens_;
  expression_parser expressions_;
  int depth_ = 0;
  bool in_loop_ = false;
};

}  // namespace

block parse(std::string_view source) {
  if (source.size() > max_source_bytes) {
    fail("the chat template is over {}; use a shorter one", format_bytes(max_source_bytes));
  }
  token_cursor tokens(lex(source));
  try {
    return statement_parser(tokens).whole_template();
  } catch (const template_error& problem) {
    fail_at_line(tokens.peek().line, problem.what());
  }
}

}  // namespace strata::detail::jinja
