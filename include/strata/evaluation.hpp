#pragma once

// Perplexity and KL divergence on a text of your own, to measure the quality that a lossy option or routing
// policy costs.

#include <span>
#include <vector>

#include "strata/any_engine.hpp"

namespace strata {

/// How well an engine predicts each token of a text from the tokens before it.
struct text_score {
  double perplexity = 0;
  /// Selected experts that were computed but were not in the expert cache, per token.
  double misses_per_token = 0;
};

/// How far an engine's next-token distributions are from a baseline's.
struct text_comparison {
  text_score score;
  double mean_kl = 0, max_kl = 0;  ///< KL(baseline || engine), in nats.
  double top1_agreement = 0;       ///< The fraction of positions at which both have the same top token.
};

/// Feeds `text` through the decode path, where routing policies act. Throws `usage_error` unless it has at
/// least two tokens, all in the vocabulary, and fits the context.
text_score score_text(any_engine& engine, std::span<const token_id> text);

/// One engine's next-token distributions for a text. Other engines can be compared with it after that engine
/// is destroyed. It stores one float per token of the text per vocabulary entry.
class baseline {
 public:
  /// Evaluates `text` in the same way as `score_text`.
  baseline(any_engine& exact, std::span<const token_id> text);

  const text_score& score() const { return score_; }
  /// Evaluates the same text on `other`. Throws `usage_error` if its vocabulary size differs.
  text_comparison compare(any_engine& other) const;

 private:
  std::vector<token_id> text_;
  std::vector<std::vector<float>> rows_;  ///< The log-probabilities at each position.
  text_score score_;
};

}  // namespace strata
