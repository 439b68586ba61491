#pragma once

#include <memory>

#include "strata/text/reply_rules.hpp"
#include "strata/text/token_constraint.hpp"

namespace strata::detail {

class token_trie;

/// `budget`, less whatever leaves the answer a quarter of `max_tokens` and at least 512. Below 1,024 tokens
/// the answer is left half.
int capped_thinking_budget(int budget, int max_tokens);

/// Makes the guides for one model's replies. Build it once, when the model is loaded: it sorts the whole
/// vocabulary. Immutable, so any number of threads may use one; copies are cheap.
class constraint_factory {
 public:
  explicit constraint_factory(const tokenizer& vocabulary);

  /// The whole guide for one reply: the model thinks freely, within its budget, and then its calls and its
  /// answer follow their grammar, with a stop token allowed only where they are whole. Null if the rules
  /// leave nothing to enforce. It keeps no reference to `rules` or to this maker.
  ///
  /// Throws `usage_error` if no reply could meet the rules, if a schema is malformed or beyond a limit, or,
  /// naming the keyword, if a strict one cannot be enforced. The guide itself throws `usage_error` if a
  /// schema proves too ambiguous to follow.
  std::shared_ptr<token_constraint> make(const reply_rules& rules) const;

 private:
  std::shared_ptr<const token_trie> tokens_;
};

}  // namespace strata::detail
