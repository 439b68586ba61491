#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "grammar.hpp"

namespace strata::detail {

/// Follows a grammar byte by byte, as a deterministic automaton whose states are made when first reached. A
/// state is the set of stacks that the text so far could have left, so a step taken before is one look-up.
/// From every state but `dead` the text can be completed.
class automaton {
 public:
  using state = std::uint16_t;
  static constexpr state dead = 0;

  /// `language` must be finished.
  explicit automaton(grammar language);

  state start();

  /// Throws `usage_error` if the grammar is too ambiguous to follow.
  state next(state from, unsigned char byte) {
    const state known = moves_[from][byte];
    return known != unknown ? known : discover(from, byte);
  }

  bool is_complete(state at) const { return states_[at].complete; }
  /// Whether a bracket here opens an array whose items must differ.
  bool opens_set(state at) const { return states_[at].opens_set; }

  /// A state that takes the same next `bytes` bytes as `at`. It leaves out a count that is far from its
  /// limit, so that it is the same all through a string with a long `maxLength`.
  state equivalent_for(state at, std::size_t bytes);

  /// Renews the allowance of work, which is meant for choosing one token.
  void reset_work_count() { work_ = 0; }

  bool needs_compaction() const;
  /// Forgets every state but `kept`, and returns its new name.
  state forget_all_but(state kept);

 private:
  static constexpr state unknown = 0xFFFF;

  /// Stacks share their lower frames, and equal ones have one name.
  using stack = std::uint32_t;
  static constexpr stack finished = 0;

  struct frame {
    rule what = grammar::empty;
    stack below = finished;
    std::uint64_t progress = 0;  ///< A place in a literal or a list, a count, or the set of members written.

    friend bool operator==(const frame&, const frame&) = default;
  };

  struct frame_hash {
    std::size_t operator()(const frame& key) const noexcept;
  };

  /// The stacks just after a byte, and the longest end of the text that begins a delimiter.
  using identity = std::pair<std::vector<stack>, std::string>;

  struct state_details {
    const identity* name = nullptr;
    std::vector<stack> readers;  ///< Those with a literal or a set of bytes on top.
    bool complete = false;
    bool opens_set = false;
  };

  state discover(state from, unsigned char byte);
  state state_of(identity name);
  state_details unfold(const std::vector<stack>& stacks);
  void unfold_top(const frame& top);
  void unfold_members(const frame& top);
  void enter(rule what, stack below);
  stack stack_of(const frame& top);
  void forget_states();
  void spend(std::size_t work);

  grammar language_;
  std::vector<frame> frames_;  ///< The top of each stack.
  std::unordered_map<frame, stack, frame_hash> stacks_;
  std::vector<std::uint32_t> last_visit_;  ///< For each stack, the latest unfolding that met it.
  std::uint32_t visit_ = 0;
  std::vector<stack> pending_;
  std::map<identity, state> names_;
  std::vector<state_details> states_;
  std::vector<std::array<state, 256>> moves_;
  std::size_t held_ = 0;  ///< Stacks listed in all the states.
  std::size_t work_ = 0;
};

}  // namespace strata::detail
