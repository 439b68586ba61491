#pragma once

#include <bitset>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace strata::detail {

/// Names an expression of a grammar.
using rule = std::int32_t;

using byte_set = std::bitset<256>;

byte_set bytes_in(std::string_view bytes);
byte_set bytes_from(int first, int last);

/// A set of a grammar's delimiters. A delimiter is a tag that free text must not spell, because it ends that
/// text.
using delimiter_set = unsigned;

/// A deterministic automaton that has too many states to be written out as rules. It starts in state 0.
class computed_language {
 public:
  virtual ~computed_language() = default;

  /// Unset if no text of the language goes on with `byte`.
  virtual std::optional<std::uint64_t> next(std::uint64_t state, char byte) const = 0;
  virtual bool accepts(std::uint64_t state) const = 0;
};

/// A context-free grammar over bytes, built from the leaves up. It must have no left recursion.
class grammar {
 public:
  static constexpr rule nothing = 0;  ///< Matches no text at all.
  static constexpr rule empty = 1;
  static constexpr std::uint64_t unbounded = std::numeric_limits<std::uint64_t>::max();
  static constexpr std::size_t max_unordered_members = 63;

  enum class kind { choice, sequence, literal, bytes, repeat, ordered_members, unordered_members, computed };

  struct member {
    rule what = nothing;
    bool required = false;
  };

  struct expression {
    kind is = kind::choice;
    std::vector<rule> parts;
    std::string text;
    byte_set bytes;
    delimiter_set delimiters = 0;
    std::uint64_t min = 0;  ///< Of a repeat.
    std::uint64_t max = 0;
    std::vector<bool> required;  ///< Of members: one for each part.
    rule separator = empty;
    rule extra = nothing;
    std::shared_ptr<const computed_language> language;
    bool opens_set = false;
    bool is_possible = false;  ///< Whether any text matches it. Set by `finish`.
  };

  grammar();

  // Each of these throws `usage_error` if the grammar grows too large.

  rule literal(std::string_view text);
  /// One byte of `set` that does not complete any of `delimiters`.
  rule bytes(const byte_set& set, delimiter_set delimiters = 0);
  rule sequence(std::vector<rule> parts);
  rule choice(std::vector<rule> parts);
  rule repeat(rule part, std::uint64_t min = 0, std::uint64_t max = unbounded);
  rule optional(rule part) { return repeat(part, 0, 1); }
  /// Each member at most once and `extra` any number of times, with `separator` between them. Beyond
  /// `max_unordered_members` they are always in order, the extras last.
  rule members(const std::vector<member>& all, rule extra, rule separator, bool in_order);

  /// The texts of `language`, which has at least one, and spells them all with `alphabet`.
  rule computed(std::shared_ptr<const computed_language> language, std::string_view alphabet);
  /// The ASCII texts that match both, whatever their delimiters. Neither may hold members, a computed
  /// language or recursion. Unset once the grammar's intersections have taken too much work.
  std::optional<rule> intersection(rule left, rule right);
  /// The bracket that opens a JSON array whose items must differ. No grammar can see to that: `set_guard`
  /// does.
  rule set_opener();

  /// A rule that can be used before `define` says what it is.
  rule declare() { return add({}); }
  void define(rule declared, rule meaning) { expressions_[declared].parts = {meaning}; }

  delimiter_set delimiter(std::string_view tag);

  /// Ends the building. Returns whether any text matches `root`.
  bool finish(rule root);

  bool has_sets() const { return has_sets_; }
  rule root() const { return root_; }
  const expression& operator[](rule which) const { return expressions_[which]; }
  /// In the order of their bits.
  const std::vector<std::string>& delimiters() const { return delimiters_; }

 private:
  rule add(expression made);

  std::vector<expression> expressions_;
  std::vector<std::string> delimiters_;
  std::size_t size_ = 0;  ///< In bytes, roughly.
  std::int64_t intersection_steps_ = 16'000'000;
  rule root_ = nothing;
  bool has_sets_ = false;
};

}  // namespace strata::detail
