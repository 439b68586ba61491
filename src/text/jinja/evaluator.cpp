#include "evaluator.hpp"

#include "builtins.hpp"

namespace strata::detail::jinja {

nesting evaluator::enter(int line) {
  line_ = line;
  budget::spend();
  return {depth_, max_running_depth};
}

value evaluator::evaluate(const expression& node, const scope& variables) {
  const nesting level = enter(node.line);
  switch (node.type) {
    case form::constant:
      return node.constant;
    case form::variable:
      return variables.find(node.name);
    case form::list:
    case form::tuple:
    case form::dict:
      return collect(node, variables);
    case form::attribute:
    case form::item:
    case form::slice:
      return look_up(node, variables);
    case form::call:
    case form::filter:
    case form::test:
      return invoke(node, variables);
    case form::negation:
      return !evaluate(node.operands[0], variables).is_true();
    case form::conjunction:
    case form::disjunction:
      return short_circuit(node, variables);
    case form::arithmetic:
      return calculate(node, variables);
    case form::comparison:
      return compare(node, variables);
    case form::conditional:
      return evaluate(node.operands[evaluate(node.operands[1], variables).is_true() ? 0 : 2], variables);
  }
  return {};
}

value evaluator::collect(const expression& node, const scope& variables) {
  std::vector<value> items;
  items.reserve(node.operands.size());
  for (const expression& operand : node.operands) items.push_back(evaluate(operand, variables));
  if (node.type != form::dict)
    return {std::move(items), node.type == form::tuple ? flavour::tuple : flavour::list};
  mapping entries;
  for (std::size_t i = 0; i < items.size(); i += 2) entries.set(items[i], items[i + 1]);
  return entries;
}

value evaluator::look_up(const expression& node, const scope& variables) {
  const auto operand = [&](std::size_t index) { return evaluate(node.operands[index], variables); };
  const value owner = operand(0);
  if (node.type == form::slice) {
    if (owner.is(kind::undefined)) owner.fail_as("something to slice");
    const value bounds[] = {operand(1), operand(2), operand(3)};
    return slice_of(owner, bounds[0], bounds[1], bounds[2]);
  }
  value found = node.type == form::item ? item_of(owner, operand(1)) : attribute_of(owner, node.constant);
  if (!found.is(kind::undefined)) return found;
  // Give the undefined value the attribute's name for error messages, if the template has it as a literal.
  const value& key = node.type == form::item ? node.operands[1].constant : node.constant;
  return value::missing(key.is(kind::string) ? key.as_view().substr(0, max_name_bytes) : "");
}

arguments evaluator::arguments_of(const expression& call, const scope& variables) {
  arguments given;
  for (auto operand = call.operands.begin() + 1; operand != call.operands.end(); ++operand) {
    value argument = evaluate(*operand, variables);
    if (operand->keyword.empty()) {
      given.positional.push_back(std::move(argument));
    } else if (operand->keyword == "*") {
      const items_of spread(argument);
      budget::spend(spread.all().size());
      given.positional.insert(given.positional.end(), spread.begin(), spread.end());
    } else if (operand->keyword == "**") {
      for (const auto& [key, item] : argument.as_mapping().entries()) given.named.set(key.as_text(), item);
    } else {
      given.named.set(value::of_text(operand->keyword), std::move(argument));
    }
  }
  return given;
}

value evaluator::invoke(const expression& node, const scope& variables) {
  const value subject = evaluate(node.operands[0], variables);
  const arguments given = arguments_of(node, variables);
  if (node.type == form::filter) return apply_filter(node.name, subject, given);
  if (node.type == form::test) return apply_test(node.name, subject, given);
  return subject.as_object().call(given);
}

value evaluator::short_circuit(const expression& node, const scope& variables) {
  value result;
  for (const expression& operand : node.operands) {
    result = evaluate(operand, variables);
    if (result.is_true() == (node.type == form::disjunction)) break;
  }
  return result;
}

value evaluator::calculate(const expression& node, const scope& variables) {
  value result = evaluate(node.operands[0], variables);
  for (std::size_t i = 0; i < node.operations.size(); ++i) {
    result = operate(result, node.operations[i], evaluate(node.operands[i + 1], variables));
  }
  return result;
}

bool evaluator::compare(const expression& node, const scope& variables) {
  value left = evaluate(node.operands[0], variables);
  for (std::size_t i = 0; i < node.operations.size(); ++i) {
    value right = evaluate(node.operands[i + 1], variables);
    if (!operate(left, node.operations[i], right).is_true()) return false;
    left = std::move(right);
  }
  return true;
}

}  // namespace strata::detail::jinja
