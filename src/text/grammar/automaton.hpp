#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "grammar.hpp"

namespace strata::detail {

/// Matches a grammar byte by byte, as a lazily built DFA. Each state is the set of parser stacks that are
/// possible after the text so far. States and transitions are created on first use, so repeating a transition
/// costs one table look-up. From every state except `dead`, the text can still be completed to a match.
class automaton {
 public:
  using state = std::uint16_t;
  static constexpr state dead = 0;

  /// `grammar::finish` must have been called on `language`.
  explicit automaton(grammar language);

  state start();

  /// Returns the state after `byte`. Throws `usage_error` if the grammar is too ambiguous to follow.
  state next(state from, unsigned char byte) {
    const state known = moves_[from][byte];
    return known != unknown ? known : discover(from, byte);
  }

  bool is_complete(state at) const { return states_[at].complete; }
  /// Whether `byte` in this state is a `grammar::set_opener`.
  bool opens_set(state at, char byte) const {
    return states_[at].set_openers.find(byte) != std::string::npos;
  }

  /// Returns a state that behaves like `at` for the next `bytes` bytes, but omits repeat counts that are far
  /// from their limit. It is therefore the same state throughout a string with a large `maxLength`, which
  /// lets the caller reuse a cached token mask.
  state equivalent_for(state at, std::size_t bytes);

  /// Resets the count of work done. Call it once per token: the work limit applies to choosing one token.
  void reset_work_count() { work_ = 0; }

  bool needs_compaction() const;
  /// Frees memory by discarding every state except `kept`. Returns the new id of that state.
  state forget_all_but(state kept);

 private:
  static constexpr state unknown = 0xFFFF;

  /// The id of a parser stack. Stacks share their lower frames, and equal stacks have the same id.
  using stack = std::uint32_t;
  static constexpr stack finished = 0;
  /// A frame of this kind forks: the stack goes on either as `below` or as the stack in `progress`.
  static constexpr rule fork = -1;

  struct frame {
    rule what = grammar::empty;
    stack below = finished;
    /// By kind of rule: a position, a repeat count, or a bit mask of the members seen.
    std::uint64_t progress = 0;

    friend bool operator==(const frame&, const frame&) = default;
  };

  struct frame_hash {
    std::size_t operator()(const frame& key) const noexcept;
  };

  /// What identifies a state: the parser stacks just after a byte, and the longest suffix of the text that is
  /// a prefix of one of the grammar's delimiters.
  using identity = std::pair<std::vector<stack>, std::string>;

  struct state_details {
    const identity* name = nullptr;
    /// The expanded stacks that consume a byte next: a literal or byte set is on top.
    std::vector<stack> readers;
    bool complete = false;
    std::string set_openers;
  };

  state discover(state from, unsigned char byte);
  /// Joins the stacks that have the same top frame, by forks below it. Otherwise alternatives that start
  /// alike would multiply the stacks at each level of nesting.
  std::vector<stack> merged(std::vector<stack> stacks, int depth = 0);
  /// Replaces forks by their branches, and sorts out duplicates.
  std::vector<stack> without_forks(std::vector<stack> stacks);
  state state_of(identity name);
  state_details unfold(const std::vector<stack>& stacks);
  void unfold_top(const frame& top);
  void unfold_members(const frame& top);
  void enter(rule what, stack below);
  stack stack_of(const frame& top);
  void forget_states();
  void spend(std::size_t work);

  grammar language_;
  std::vector<frame> frames_;  ///< The top frame of each stack, indexed by stack id.
  std::unordered_map<frame, stack, frame_hash> stacks_;
  /// For each stack, the value of `visit_` when `unfold` last reached it.
  std::vector<std::uint32_t> last_visit_;
  std::uint32_t visit_ = 0;
  std::vector<stack> pending_;
  std::map<identity, state> names_;
  std::vector<state_details> states_;
  std::vector<std::array<state, 256>> moves_;
  std::size_t held_ = 0;  ///< The total number of stack ids stored in all states.
  std::size_t work_ = 0;
};

}  // namespace strata::detail
