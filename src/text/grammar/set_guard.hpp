#pragma once

#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "automaton.hpp"
#include "json_text.hpp"

namespace strata::detail {

/// Enforces JSON Schema's `uniqueItems`, which a grammar cannot express. It runs alongside the automaton and
/// remembers the items of each open array that has the keyword. It does the same for the keys of an object
/// with `minProperties`, which a repeated key would not satisfy.
class set_guard {
 public:
  /// Whether `text`, starting from state `at`, completes no duplicate item and can still be continued without
  /// one.
  bool allows(automaton& machine, automaton::state at, std::string_view text) const;
  void accept(automaton& machine, automaton::state at, std::string_view text);

 private:
  struct open_set {
    std::size_t depth = 0;
    bool is_object = false;  ///< Then its items are its keys.
    bool in_value = false;   ///< Between a key and the next comma.
    /// The items so far, each both as generated and in canonical form. `allows` tests a token on a copy of
    /// the guard. Such copies share `accepted`, and add only to their own `tried`.
    std::shared_ptr<std::set<std::string>> accepted = std::make_shared<std::set<std::string>>();
    std::vector<std::string> tried;
    std::string item;          ///< The item being generated, without white space outside strings.
    bool after_comma = false;  ///< A comma was just read, so another item must follow.

    bool holds(const std::string& value) const;
    bool end_item();
    bool may_repeat() const;
  };

  /// Consumes `byte` and advances `at`. Returns false if the automaton rejects the byte, or if the byte
  /// completes a duplicate item.
  bool push(automaton& machine, automaton::state& at, char byte);
  /// Whether an unfinished item could still turn out to equal an earlier one.
  bool may_repeat() const;
  bool can_continue(automaton& machine, automaton::state at) const;

  std::vector<open_set> sets_;  ///< The open sets, innermost last.
  json_scanner scanner_;
  bool in_new_string_ = false;  ///< In a string that already differs from all earlier items.
};

}  // namespace strata::detail
