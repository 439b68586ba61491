#include "expression_parser.hpp"

#include <algorithm>
#include <charconv>

namespace strata::detail::jinja {
namespace {

/// Appends `child` to the operands of `parent`. Every syntax tree is built through this function, so its
/// depth limit keeps recursive evaluation and destruction from overflowing the stack.
void adopt(expression& parent, expression child) {
  if (child.depth >= max_syntax_depth)
    fail<template_error>("an expression nests deeper than {} levels", max_syntax_depth);
  parent.depth = std::max(parent.depth, child.depth + 1);
  parent.operands.push_back(std::move(child));
}

template <class Number, class... Base>
Number to_number(std::string_view digits, Base... base) {
  Number number{};
  const auto [end, problem] = std::from_chars(digits.data(), digits.data() + digits.size(), number, base...);
  if (problem != std::errc() || end != digits.data() + digits.size())
    fail<template_error>("a number is malformed or too large");
  return number;
}

}  // namespace

const token& token_cursor::peek(std::size_t ahead) const {
  return tokens_[std::min(next_ + ahead, tokens_.size() - 1)];
}

const token& token_cursor::take() {
  const token& taken = peek();
  ++next_;
  return taken;
}

bool token_cursor::at(std::string_view wanted, std::size_t ahead) const {
  const token& next = peek(ahead);
  return (next.type == lexeme::name || next.type == lexeme::symbol) && next.text == wanted;
}

bool token_cursor::accept(std::string_view wanted) {
  if (!at(wanted)) return false;
  take();
  return true;
}

void token_cursor::expect(std::string_view wanted) {
  if (!accept(wanted)) fail_expecting(fmt::format("'{}'", wanted));
}

const token& token_cursor::expect(lexeme type, std::string_view description) {
  if (peek().type != type) fail_expecting(description);
  return take();
}

void token_cursor::fail_expecting(std::string_view description) const {
  if (peek().type == lexeme::end) fail<template_error>("expected {} before the end", description);
  fail<template_error>("expected {}, not {:?}", description, peek().text.substr(0, 40));
}

expression expression_parser::constant(value held) const {
  return {.type = form::constant, .line = tokens_.peek().line, .constant = std::move(held)};
}

expression expression_parser::variable(std::string_view name) const {
  return {.type = form::variable, .line = tokens_.peek().line, .name = std::string(name)};
}

expression expression_parser::wrap(form type, expression first) const {
  expression parent{.type = type, .line = tokens_.peek().line};
  adopt(parent, std::move(first));
  return parent;
}

expression expression_parser::single_or_tuple(conditionals rule) {
  const auto element = [&] { return rule == conditionals::allowed ? single() : disjunction(); };
  expression first = element();
  if (!tokens_.at(",")) return first;
  expression tuple = wrap(form::tuple, std::move(first));
  while (tokens_.accept(",") && tokens_.peek().type != lexeme::tag_end && !tokens_.at(")"))
    adopt(tuple, element());
  return tuple;
}

expression expression_parser::target() {
  expression first = target_element();
  if (!tokens_.at(",")) return first;
  expression tuple = wrap(form::tuple, std::move(first));
  while (tokens_.accept(",") && !tokens_.at(")") && !tokens_.at("=")) adopt(tuple, target_element());
  return tuple;
}

expression expression_parser::target_element() {
  if (tokens_.accept("(")) {
    const nesting level(depth_, max_syntax_depth);
    expression inner = target();
    tokens_.expect(")");
    return inner;
  }
  expression owner = variable(tokens_.expect(lexeme::name, "a name").text);
  return tokens_.accept(".") ? attribute(std::move(owner)) : std::move(owner);
}

expression expression_parser::attribute(expression owner) {
  expression result = wrap(form::attribute, std::move(owner));
  result.name = tokens_.expect(lexeme::name, "an attribute").text;
  result.constant = value::of_text(result.name);
  return result;
}

expression expression_parser::single() {
  const nesting level(depth_, max_syntax_depth);
  expression result = disjunction();
  while (tokens_.accept("if")) {
    result = wrap(form::conditional, std::move(result));
    adopt(result, disjunction());
    adopt(result, tokens_.accept("else") ? single() : constant({}));
  }
  return result;
}

expression expression_parser::joined_by(std::string_view word, form type, parser operand) {
  expression result = (this->*operand)();
  if (tokens_.at(word)) result = wrap(type, std::move(result));
  while (tokens_.accept(word)) adopt(result, (this->*operand)());
  return result;
}

expression expression_parser::disjunction() {
  return joined_by("or", form::disjunction, &expression_parser::conjunction);
}

expression expression_parser::conjunction() {
  return joined_by("and", form::conjunction, &expression_parser::negation);
}

expression expression_parser::negation() {
  if (!tokens_.accept("not")) return comparison();
  const nesting level(depth_, max_syntax_depth);
  return wrap(form::negation, negation());
}

auto expression_parser::accept_operation(std::initializer_list<spelt_operation> operations)
    -> const spelt_operation* {
  for (const spelt_operation& candidate : operations) {
    if (candidate.meaning == operation::not_in && !tokens_.at("in", 1)) continue;
    if (!tokens_.accept(candidate.spelling)) continue;
    if (candidate.meaning == operation::not_in) tokens_.take();
    return &candidate;
  }
  return nullptr;
}

expression expression_parser::chain(form type, std::initializer_list<spelt_operation> operations,
                                    parser operand) {
  expression result = (this->*operand)();
  const spelt_operation* next = accept_operation(operations);
  if (next != nullptr) result = wrap(type, std::move(result));
  for (; next != nullptr; next = accept_operation(operations)) {
    result.operations.push_back(next->meaning);
    adopt(result, (this->*operand)());
  }
  return result;
}

expression expression_parser::comparison() {
  using enum operation;
  return chain(form::comparison,
               {{"==", equal},
                {"!=", not_equal},
                {"<", less},
                {"<=", less_or_equal},
                {">", greater},
                {">=", greater_or_equal},
                {"in", in},
                {"not", not_in}},
               &expression_parser::sum);
}

expression expression_parser::sum() {
  return chain(form::arithmetic, {{"+", operation::add}, {"-", operation::subtract}},
               &expression_parser::concatenation);
}

expression expression_parser::concatenation() {
  return chain(form::arithmetic, {{"~", operation::concatenate}}, &expression_parser::product);
}

expression expression_parser::product() {
  using enum operation;
  return chain(form::arithmetic, {{"*", multiply}, {"/", divide}, {"//", floor_divide}, {"%", modulo}},
               &expression_parser::power);
}

expression expression_parser::power() {
  return chain(form::arithmetic, {{"**", operation::power}}, &expression_parser::filtered);
}

expression expression_parser::filtered() {
  expression result = signed_operand();
  while (true) {
    if (tokens_.accept("|")) {
      result = filter(std::move(result));
    } else if (tokens_.accept("is")) {
      result = test(std::move(result));
    } else if (tokens_.at("(")) {
      result = wrap(form::call, std::move(result));
      append_arguments(result);
    } else {
      return result;
    }
  }
}

expression expression_parser::signed_operand() {
  if (!tokens_.at("-") && !tokens_.at("+")) return suffixes(primary());
  const nesting level(depth_, max_syntax_depth);
  const operation sign = tokens_.take().text == "-" ? operation::subtract : operation::add;
  expression result = wrap(form::arithmetic, constant(std::int64_t{0}));
  result.operations.push_back(sign);
  adopt(result, signed_operand());
  return result;
}

expression expression_parser::suffixes(expression owner) {
  while (true) {
    if (tokens_.accept("[")) {
      owner = subscript(std::move(owner));
    } else if (tokens_.at("(")) {
      owner = wrap(form::call, std::move(owner));
      append_arguments(owner);
    } else if (!tokens_.accept(".")) {
      return owner;
    } else if (tokens_.peek().type == lexeme::integer) {
      owner = wrap(form::item, std::move(owner));
      adopt(owner, number());
    } else {
      owner = attribute(std::move(owner));
    }
  }
}

expression expression_parser::subscript(expression owner) {
  const auto bound = [&] { return tokens_.at(":") || tokens_.at("]") ? constant(nullptr) : single(); };
  expression result = wrap(form::item, std::move(owner));
  adopt(result, tokens_.at(":") ? constant(nullptr) : single());
  if (tokens_.accept(":")) {
    result.type = form::slice;
    adopt(result, bound());
    adopt(result, tokens_.accept(":") ? bound() : constant(nullptr));
  }
  tokens_.expect("]");
  return result;
}

expression expression_parser::filter(expression subject) {
  expression result = wrap(form::filter, std::move(subject));
  result.name = tokens_.expect(lexeme::name, "a filter").text;
  if (tokens_.at("(")) append_arguments(result);
  return result;
}

expression expression_parser::test(expression subject) {
  const bool negated = tokens_.accept("not");
  expression result = wrap(form::test, std::move(subject));
  result.name = tokens_.expect(lexeme::name, "a test").text;

  const lexeme next = tokens_.peek().type;
  const bool keyword = tokens_.at("else") || tokens_.at("or") || tokens_.at("and") || tokens_.at("if");
  const bool operand = next == lexeme::name || next == lexeme::string || next == lexeme::integer ||
                       next == lexeme::real || tokens_.at("[") || tokens_.at("{");
  if (tokens_.at("(")) {
    append_arguments(result);
  } else if (operand && !keyword) {
    adopt(result, suffixes(primary()));
  }
  return negated ? wrap(form::negation, std::move(result)) : std::move(result);
}

void expression_parser::append_arguments(expression& call) {
  tokens_.expect("(");
  while (!tokens_.accept(")")) {
    std::string keyword;
    if (tokens_.at("*") || tokens_.at("**")) {
      keyword = tokens_.take().text;
    } else if (tokens_.peek().type == lexeme::name && tokens_.at("=", 1)) {
      keyword = tokens_.take().text;
      tokens_.take();
    }
    adopt(call, single());
    call.operands.back().keyword = std::move(keyword);
    if (!tokens_.accept(",") && !tokens_.at(")")) tokens_.fail_expecting("',' or ')'");
  }
}

expression expression_parser::primary() {
  const lexeme next = tokens_.peek().type;
  if (next == lexeme::name) return named();
  if (next == lexeme::integer || next == lexeme::real) return number();
  if (next == lexeme::string) {
    std::string text;
    while (tokens_.peek().type == lexeme::string) text += tokens_.take().text;
    return constant(value::of_text(text));
  }
  if (tokens_.accept("[")) return collection(form::list, "]");
  if (tokens_.accept("{")) return collection(form::dict, "}");
  if (!tokens_.accept("(")) tokens_.fail_expecting("an expression");
  if (tokens_.at(")")) return collection(form::tuple, ")");
  expression inner = single_or_tuple();
  tokens_.expect(")");
  return inner;
}

expression expression_parser::named() {
  const std::string& name = tokens_.take().text;
  if (name == "true" || name == "True") return constant(true);
  if (name == "false" || name == "False") return constant(false);
  if (name == "none" || name == "None") return constant(nullptr);
  return variable(name);
}

expression expression_parser::number() {
  const token& literal = tokens_.take();
  const std::string_view digits = literal.text;
  if (literal.type == lexeme::real) return constant(to_number<double>(digits));
  const std::size_t prefix =
      digits.size() > 1 ? std::string_view("bBoOxX").find(digits[1]) : std::string_view::npos;
  if (prefix == std::string_view::npos) return constant(value::of_unsigned(to_number<std::uint64_t>(digits)));
  constexpr int bases[] = {2, 8, 16};
  return constant(value::of_unsigned(to_number<std::uint64_t>(digits.substr(2), bases[prefix / 2])));
}

expression expression_parser::collection(form type, std::string_view closer) {
  expression result{.type = type, .line = tokens_.peek().line};
  while (!tokens_.accept(closer)) {
    adopt(result, single());
    if (type == form::dict) {
      tokens_.expect(":");
      adopt(result, single());
    }
    if (!tokens_.accept(",") && !tokens_.at(closer))
      tokens_.fail_expecting(fmt::format("',' or '{}'", closer));
  }
  return result;
}

}  // namespace strata::detail::jinja
