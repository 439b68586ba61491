#pragma once

#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "automaton.hpp"
#include "json_text.hpp"

namespace strata::detail {

/// Enforces `uniqueItems` beside an automaton, by remembering the items of each array that must be a set.
class set_guard {
 public:
  /// Whether `text`, which the automaton takes at `at`, repeats no item and leaves a way on that repeats
  /// none.
  bool allows(automaton& machine, automaton::state at, std::string_view text) const;
  void accept(automaton& machine, automaton::state at, std::string_view text);

 private:
  struct open_set {
    std::size_t depth = 0;
    /// The items so far, each as it was written and in its canonical spelling. Copies of the guard, which try
    /// tokens out, share the `accepted` ones and add only to their own `tried`.
    std::shared_ptr<std::set<std::string>> accepted = std::make_shared<std::set<std::string>>();
    std::vector<std::string> tried;
    std::string item;          ///< The one being written, without white space between its parts.
    bool after_comma = false;  ///< An item must come.

    bool holds(const std::string& value) const;
    bool end_item();
    bool may_repeat() const;
  };

  /// Moves `at` on. Returns false if the automaton refuses `byte`, or if it completes an item for the second
  /// time.
  bool push(automaton& machine, automaton::state& at, char byte);
  /// Whether an item being written could still turn out to be an earlier one.
  bool may_repeat() const;
  bool can_continue(automaton& machine, automaton::state at) const;

  std::vector<open_set> sets_;  ///< The innermost last.
  json_scanner scanner_;
  bool in_new_string_ = false;  ///< In a string that already differs from all earlier items.
};

}  // namespace strata::detail
