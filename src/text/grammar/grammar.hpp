#pragma once

// The byte-level context-free grammar that constrained decoding enforces. JSON schemas compile to it, and
// `automaton` matches it.

#include <bitset>
#include <cstdint>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace strata::detail {

/// The id of an expression in a grammar.
using rule = std::int32_t;

using byte_set = std::bitset<256>;

byte_set bytes_in(std::string_view bytes);
byte_set bytes_from(int first, int last);

/// A bit mask of a grammar's delimiters. A delimiter is a tag, such as `</think>`, that ends a run of free
/// text and so must not occur inside it. It may also be two tags, and then any white space may lie between
/// them.
using delimiter_set = unsigned;

/// Inclusive bounds on a number of characters or items.
struct count_range {
  std::uint64_t min = 0;
  std::uint64_t max = std::numeric_limits<std::uint64_t>::max();
};

struct character_dfa;

/// A DFA whose transitions are computed on demand, because it has too many states to write out as rules. It
/// starts in state 0, and reads letters by their index in an alphabet.
class computed_language {
 public:
  virtual ~computed_language() = default;

  /// Returns the state after `letter`, or nothing if no string of the language continues with that letter.
  virtual std::optional<std::uint64_t> next(std::uint64_t state, std::size_t letter) const = 0;
  /// Returns a state that behaves like `state` for the next `letters` letters. See
  /// `automaton::equivalent_for`.
  virtual std::uint64_t equivalent_for(std::uint64_t state, std::size_t /*letters*/) const { return state; }
  virtual bool accepts(std::uint64_t state) const = 0;
};

/// A context-free grammar over bytes, built from the leaves up. It must have no left recursion.
class grammar {
 public:
  static constexpr rule nothing = 0;  ///< Never matches, unlike `empty`, which matches the empty string.
  static constexpr rule empty = 1;
  static constexpr std::uint64_t unbounded = std::numeric_limits<std::uint64_t>::max();
  static constexpr std::size_t max_unordered_members = 63;

  enum class kind {
    choice,
    sequence,
    literal,
    bytes,
    repeat,
    ordered_members,
    unordered_members,
    computed,
    rest_is_not,
    text_start
  };

  struct member {
    rule what = nothing;
    bool required = false;
  };

  struct expression {
    kind is = kind::choice;
    std::vector<rule> parts;
    std::string text;  ///< A literal's bytes, or a declared rule's description.
    byte_set bytes;
    delimiter_set delimiters = 0;
    std::uint64_t min = 0;  ///< With `max`, the bounds of a repeat.
    std::uint64_t max = 0;
    std::vector<bool> required;  ///< For a list of members: whether each of `parts` is required.
    rule separator = empty;
    rule extra = nothing;
    std::shared_ptr<const computed_language> language;
    bool opens_set = false;
    bool is_possible = false;  ///< Whether any text matches it. Set by `finish`.
  };

  grammar();

  // The following functions each add a rule, and throw `usage_error` if the grammar grows too large.

  rule literal(std::string_view text);
  /// Matches one byte of `set`, unless that byte would complete one of `delimiters`.
  rule bytes(const byte_set& set, delimiter_set delimiters = 0);
  rule sequence(std::vector<rule> parts);
  rule choice(std::vector<rule> parts);
  rule repeat(rule part, std::uint64_t min = 0, std::uint64_t max = unbounded);
  rule optional(rule part) { return repeat(part, 0, 1); }
  /// Matches the members of an object: each of `all` at most once and `extra` any number of times, with
  /// `separator` between them. If `in_order`, or if there are more than `max_unordered_members`, they must
  /// come in the given order, with the extras last.
  rule members(const std::vector<member>& all, rule extra, rule separator, bool in_order);
  /// Like `members` in order, for an object that must have this `count` of them.
  rule counted_members(const std::vector<member>& all, rule extra, rule separator, count_range count);

  /// Matches the strings of `language`, which must have at least one. `alphabet` has the rule of each letter.
  rule computed(std::shared_ptr<const computed_language> language, std::vector<rule> alphabet);
  /// Matches the `[` that opens a JSON array with `uniqueItems`, or the `{` of an object whose keys must
  /// differ. A context-free grammar cannot enforce uniqueness, so this only marks the bracket for
  /// `set_guard`.
  rule set_opener(char bracket);

  // Assertions match no text. `automaton` cannot follow them, so a rule with one must go to
  // `intersection_of`.

  /// Asserts that `part` does not match the whole rest of the text.
  rule rest_is_not(rule part) { return add({.is = kind::rest_is_not, .parts = {part}}); }
  rule text_start() { return add({.is = kind::text_start}); }

  /// Takes `steps` from the work that all of this grammar's patterns may cost together, if that many are
  /// left.
  bool spend_on_patterns(std::uint64_t steps);
  /// Where to keep the DFA of these patterns, so that a request builds it only once.
  std::shared_ptr<const character_dfa>& dfa_of(const std::vector<std::string>& patterns) {
    return dfas_[patterns];
  }

  /// Forward-declares a rule, so that it can be used, recursively for example, before `define` gives its
  /// body.
  rule declare() { return add({}); }
  void define(rule declared, rule meaning) { expressions_[declared].parts = {meaning}; }

  delimiter_set delimiter(std::string_view tag);

  /// Sets the start rule and completes the grammar. Returns whether any text matches `root`.
  bool finish(rule root);

  /// Says which part of the user's input a declared rule stands for, in case no text matches it.
  void describe(rule declared, std::string subject);
  /// If `finish` returned false, gives the description of the innermost rule that is to blame, if any has
  /// one.
  std::string impossible_subject() const;
  /// Whether a rule has been refused because the grammar is too large.
  bool is_full() const;

  bool has_sets() const { return has_sets_; }
  rule root() const { return root_; }
  const expression& operator[](rule which) const { return expressions_[which]; }
  /// The delimiters' texts. Entry i corresponds to bit i of a `delimiter_set`.
  const std::vector<std::string>& delimiters() const { return delimiters_; }

 private:
  rule add(expression made);

  std::vector<expression> expressions_;
  std::vector<std::string> delimiters_;
  std::size_t size_ = 0;  ///< Approximate memory use, in bytes.
  std::uint64_t pattern_steps_ = 16'000'000;
  std::map<std::vector<std::string>, std::shared_ptr<const character_dfa>> dfas_;
  rule root_ = nothing;
  bool has_sets_ = false;
};

}  // namespace strata::detail
