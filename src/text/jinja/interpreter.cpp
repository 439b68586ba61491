#include "interpreter.hpp"

#include <algorithm>
#include <deque>

#include "builtins.hpp"
#include "evaluator.hpp"
#include "printing.hpp"

namespace strata::detail::jinja {
namespace {

using scope_pointer = std::shared_ptr<scope>;

/// The context of a running statement: its variable scope and its output buffer.
struct frame {
  scope_pointer variables;
  text_builder& out;

  frame nested(text_builder& to) const { return {std::make_shared<scope>(variables), to}; }
};

/// Holds the state of one rendering of a template.
class interpreter {
 public:
  attributed_text render(const block& program, const mapping& variables) {
    text_builder out;
    const frame top{std::make_shared<scope>(nullptr), out};
    top.variables->set("namespace",
                       make_function([this](const arguments& given) { return new_namespace(given); }));
    set_all(*top.variables, global_functions());
    set_all(*top.variables, variables);
    run(program, top);
    return out.take();
  }

  int line() const { return evaluator_.line(); }

 private:
  static void set_all(scope& variables, const mapping& entries) {
    for (const auto& [name, item] : entries.entries()) variables.set(name.as_view(), item);
  }

  /// Keeps a scope alive until the rendering ends. Values hold only non-owning pointers to such scopes, so a
  /// macro or a namespace that refers to itself creates no reference cycle.
  const scope_pointer& keep(scope_pointer variables) {
    budget::spend_bytes(4 * sizeof(scope));
    return kept_.emplace_back(std::move(variables));
  }

  value new_namespace(const arguments& given) {
    scope& attributes = *keep(std::make_shared<scope>(nullptr));
    set_all(attributes, make_mapping(given));
    return make_namespace(attributes);
  }

  value evaluate(const expression& node, const frame& here) {
    return evaluator_.evaluate(node, *here.variables);
  }

  static void print(const value& item, const frame& here) { here.out.append(to_string(item).as_text()); }

  jump run(const block& body, const frame& here) {
    for (const statement& next : body) {
      const nesting level = evaluator_.enter(next.line);
      const jump taken = std::visit([&](const auto& action) { return execute(action, here); }, next.action);
      if (taken != jump::none) return taken;
    }
    return jump::none;
  }

  void assign(const expression& target, const value& item, const frame& here) {
    if (target.type == form::variable) return here.variables->set(target.name, item);
    if (target.type == form::attribute)
      return evaluate(target.operands[0], here).as_object().assign(target.name, item);
    const items_of parts(item);
    if (parts.all().size() != target.operands.size()) {
      fail<template_error>("{} values cannot be unpacked into {} names", parts.all().size(),
                           target.operands.size());
    }
    budget::spend(parts.all().size());
    for (std::size_t i = 0; i < target.operands.size(); ++i) assign(target.operands[i], parts.all()[i], here);
  }

  static jump execute(jump taken, const frame& /*here*/) { return taken; }

  jump execute(const output& node, const frame& here) {
    print(evaluate(node.printed, here), here);
    return jump::none;
  }

  jump execute(const choice& node, const frame& here) {
    for (const branch& option : node.branches) {
      if (evaluate(option.condition, here).is_true()) return run(option.body, here);
    }
    return jump::none;
  }

  jump execute(const assignment& node, const frame& here) {
    assign(node.target, evaluate(node.source, here), here);
    return jump::none;
  }

  jump execute(const capture& node, const frame& here) {
    text_builder text;
    const frame inner = here.nested(text);
    run(node.body, inner);
    inner.variables->set(captured_text, text.take());
    const value result = evaluate(node.result, inner);
    if (node.target) {
      assign(*node.target, result, here);
    } else {
      print(result, here);
    }
    return jump::none;
  }

  jump execute(const scoped_block& node, const frame& here) {
    const frame inner = here.nested(here.out);
    for (const assignment& each : node.assignments) assign(each.target, evaluate(each.source, here), inner);
    return run(node.body, inner);
  }

  jump execute(const loop& node, const frame& here) {
    return run_loop(node, evaluate(node.iterable, here), 0, here);
  }

  value chosen_items(const loop& node, const value& iterable, const frame& here) {
    if (!node.condition) return iterable.is(kind::sequence) ? iterable : items_of(iterable).all();
    std::vector<value> chosen;
    const frame trial = here.nested(here.out);
    for (const value& item : items_of(iterable)) {
      assign(node.target, item, trial);
      if (evaluate(*node.condition, trial).is_true()) chosen.push_back(item);
    }
    return chosen;
  }

  loop_recursion recursion_of(const loop& node, std::int64_t level, const frame& here) {
    if (!node.recursive) return {};
    return [this, &node, level, &outer = keep(here.variables)](const value& items) {
      text_builder text;
      run_loop(node, items, level + 1, {outer, text});
      return value(text.take());
    };
  }

  jump run_loop(const loop& node, const value& iterable, std::int64_t level, const frame& here) {
    const value items = chosen_items(node, iterable, here);
    if (items.as_items().empty()) return run(node.otherwise, here.nested(here.out));
    const auto state = std::make_shared<loop_state>(items, level, recursion_of(node, level, here));
    const value loop_variable(state);
    for (std::size_t index = 0; index < items.as_items().size(); ++index) {
      const frame turn = here.nested(here.out);
      state->move_to(index);
      turn.variables->set("loop", loop_variable);
      assign(node.target, items.as_items()[index], turn);
      if (run(node.body, turn) == jump::leave_loop) break;
    }
    return jump::none;
  }

  jump execute(const macro& node, const frame& here) {
    here.variables->set(node.name, define(node, here));
    return jump::none;
  }

  jump execute(const call_block& node, const frame& here) {
    const value callee = evaluate(node.call.operands[0], here);
    arguments given = evaluator_.arguments_of(node.call, *here.variables);
    given.named.set(value::of_text("caller"), define(node.caller, here));
    print(callee.as_object().call(given), here);
    return jump::none;
  }

  value define(const macro& definition, const frame& here) {
    return make_function([this, &definition, &outer = keep(here.variables)](const arguments& given) {
      text_builder text;
      const frame call{std::make_shared<scope>(outer), text};
      bind_parameters(definition, given, call);
      bind_surplus(definition, given, *call.variables);
      run(definition.body, call);
      return value(text.take());
    });
  }

  void bind_parameters(const macro& definition, const arguments& given, const frame& call) {
    for (std::size_t i = 0; i < definition.parameters.size(); ++i) {
      const auto& [name, fallback] = definition.parameters[i];
      if (const value* argument = given.find(i, name)) {
        call.variables->set(name, *argument);
      } else {
        call.variables->set(name, fallback ? evaluate(*fallback, call) : value::missing(name));
      }
    }
  }

  static void bind_surplus(const macro& definition, const arguments& given, scope& variables) {
    const std::size_t bound = std::min(given.positional.size(), definition.parameters.size());
    if (definition.takes_varargs) {
      variables.set("varargs", {{given.positional.begin() + bound, given.positional.end()}, flavour::tuple});
    } else if (given.positional.size() > bound) {
      fail<template_error>("macro '{}' takes at most {} arguments", definition.name, bound);
    }
    mapping surplus;
    for (const auto& [key, item] : given.named.entries()) {
      const std::string_view name = key.as_view();
      budget::spend(definition.parameters.size());
      if (std::any_of(definition.parameters.begin() + bound, definition.parameters.end(),
                      [&](const parameter& candidate) { return candidate.name == name; })) {
        continue;
      }
      if (name == "caller") {
        variables.set(name, item);
      } else if (definition.takes_kwargs) {
        surplus.set(key, item);
      } else {
        fail<template_error>("macro '{}' takes no argument {:?}", definition.name,
                             name.substr(0, max_name_bytes));
      }
    }
    if (definition.takes_kwargs) variables.set("kwargs", std::move(surplus));
  }

  evaluator evaluator_;
  std::deque<scope_pointer> kept_;
};

}  // namespace

attributed_text render(const block& program, const mapping& variables, std::uint64_t steps) {
  const budget allowance(steps);
  interpreter machine;
  try {
    return machine.render(program, variables);
  } catch (const template_error& problem) {
    fail_at_line(machine.line(), problem.what());
  }
}

}  // namespace strata::detail::jinja
