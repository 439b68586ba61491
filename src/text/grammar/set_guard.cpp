#include "set_guard.hpp"

#include <algorithm>
#include <utility>

#include "strata/core/strings.hpp"

namespace strata::detail {

bool set_guard::open_set::holds(const std::string& value) const {
  return accepted->contains(value) || std::ranges::count(tried, value) > 0;
}

bool set_guard::open_set::end_item() {
  if (item.empty()) return true;
  std::string value = canonical_json(item);
  if (holds(value)) return false;
  tried.push_back(std::move(value));
  tried.push_back(std::exchange(item, {}));
  after_comma = false;
  in_value = is_object;
  return true;
}

bool set_guard::open_set::may_repeat() const {
  if (item.empty() && !after_comma) return false;
  const auto starts_alike = [&](const std::string& earlier) { return earlier.starts_with(item); };
  const auto nearest = accepted->lower_bound(item);
  if ((nearest != accepted->end() && starts_alike(*nearest)) || std::ranges::any_of(tried, starts_alike))
    return true;
  // The same number can be written differently, such as 1.0 for 1, so compare its canonical form too.
  const bool is_number = item.find_first_not_of("-.0123456789") == std::string::npos;
  return is_number && holds(canonical_json(item.ends_with('.') ? item + '0' : item));
}

bool set_guard::may_repeat() const { return std::ranges::any_of(sets_, &open_set::may_repeat); }

bool set_guard::push(automaton& machine, automaton::state& at, char byte) {
  if (sets_.empty()) scanner_ = {};
  const bool was_in_string = scanner_.in_string();
  const bool opens_set = !was_in_string && machine.opens_set(at, byte);
  at = machine.next(at, byte);
  if (at == automaton::dead) return false;

  const auto is_at_item_level = [&] {
    return !sets_.empty() && sets_.back().depth == scanner_.depth() && !scanner_.in_string();
  };
  const bool is_space = !was_in_string && is_white_space(byte);
  const bool is_closer = byte == ']' || byte == '}';
  const bool separates = is_at_item_level() && (is_space || byte == ',' || is_closer);
  scanner_.push(byte);
  for (open_set& each : std::span(sets_).first(sets_.size() - (separates ? 1 : 0)))
    if (!is_space && !each.in_value) each.item += byte;
  if (separates) {
    if (!sets_.back().end_item()) return false;
    if (byte == ',') {
      sets_.back().after_comma = true;
      sets_.back().in_value = false;
    }
    if (is_closer) sets_.pop_back();
  }
  if (opens_set) sets_.push_back({.depth = scanner_.depth(), .is_object = byte == '{'});
  const bool closes_item = is_at_item_level() && (byte == '"' || is_closer);
  return !closes_item || sets_.back().end_item();
}

// An unfinished item may have only duplicates as completions, for example a prefix of an enum value that was
// already used. So this searches for a continuation that differs from all earlier items. In an unconstrained
// string the first byte tried usually succeeds.
bool set_guard::can_continue(automaton& machine, automaton::state at) const {
  constexpr int most_steps = 4096;
  if (!may_repeat()) return true;
  std::vector<std::pair<set_guard, automaton::state>> pending = {{*this, at}};
  for (int step = 0; step < most_steps && !pending.empty(); ++step) {
    const auto [guard, from] = std::move(pending.back());
    pending.pop_back();
    for (int code = ' '; code <= 0xFF; ++code) {
      if (machine.next(from, code) == automaton::dead || (code == ' ' && !guard.scanner_.in_string()))
        continue;
      set_guard after = guard;
      automaton::state to = from;
      if (!after.push(machine, to, static_cast<char>(code))) continue;
      if (!after.may_repeat()) return true;
      pending.emplace_back(std::move(after), to);
    }
  }
  return !pending.empty();
}

bool set_guard::allows(automaton& machine, automaton::state at, std::string_view text) const {
  const auto lacks = [&](char byte) { return text.find(byte) == std::string_view::npos; };
  if (sets_.empty() ? lacks('[') && lacks('{') : in_new_string_ && lacks('"')) return true;
  set_guard trial = *this;
  return std::ranges::all_of(text, [&](char byte) { return trial.push(machine, at, byte); }) &&
         trial.can_continue(machine, at);
}

void set_guard::accept(automaton& machine, automaton::state at, std::string_view text) {
  for (const char byte : text) push(machine, at, byte);
  for (open_set& each : sets_)
    for (std::string& item : std::exchange(each.tried, {})) each.accepted->insert(std::move(item));
  in_new_string_ = scanner_.in_string() && !may_repeat();
}

}  // namespace strata::detail
