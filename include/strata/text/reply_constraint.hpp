#pragma once

// Constrained decoding: builds the token constraint that enforces a request's JSON schema, tool choice and
// thinking budget.

#include <memory>

#include "strata/text/reply_rules.hpp"
#include "strata/text/token_constraint.hpp"

namespace strata::detail {

class token_trie;

/// Returns the thinking budget, in tokens, lowered if necessary so that the answer keeps a quarter of
/// `max_tokens` and at least 512 tokens. If `max_tokens` is below 1,024, the answer keeps half.
int capped_thinking_budget(int budget, int max_tokens);

/// Creates the token constraints for one model's replies. Construct it once, when the model is loaded,
/// because it sorts the whole vocabulary into a trie. Immutable, so any number of threads may use one; copies
/// are cheap.
class constraint_factory {
 public:
  explicit constraint_factory(const tokenizer& vocabulary);

  /// Returns the constraint for one reply, or null if `rules` leave nothing to enforce. Thinking is
  /// unconstrained up to its budget. After that, tool calls and the answer must follow their grammar, and a
  /// stop token is allowed only once they are complete. The result keeps no reference to `rules` or to this
  /// factory.
  ///
  /// Throws `usage_error` if no reply could satisfy the rules, if a schema is malformed or exceeds a limit,
  /// or if a strict schema has a keyword that cannot be enforced (the message names it). The constraint
  /// itself throws `usage_error` during generation if a schema proves too ambiguous to follow.
  std::shared_ptr<token_constraint> make(const reply_rules& rules) const;

 private:
  std::shared_ptr<const token_trie> tokens_;
};

}  // namespace strata::detail
