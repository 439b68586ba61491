#pragma once

// What a setting or a policy that changes answers costs, on a text of one's own.

#include <span>
#include <vector>

#include "strata/any_engine.hpp"

namespace strata {

/// How well an engine foretells each token of a text from those before it.
struct text_score {
  double perplexity = 0;
  double misses_per_token = 0;  ///< Picks that were run but not cached.
};

/// How far its predictions lie from a baseline's.
struct text_comparison {
  text_score score;
  double mean_kl = 0, max_kl = 0;  ///< KL(baseline || engine), in nats.
  double top1_agreement = 0;       ///< The share of places where the two have the same best token.
};

/// Feeds `text` through the decode path, where routing policies act. Throws `usage_error` unless it has at
/// least two tokens, all in the vocabulary, and fits the context.
text_score score_text(any_engine& engine, std::span<const token_id> text);

/// One engine's predictions for a text, against which others can be scored after it is gone. It keeps a float
/// for each token of the text and each of the vocabulary.
class baseline {
 public:
  /// Reads `text` as `score_text` does.
  baseline(any_engine& exact, std::span<const token_id> text);

  const text_score& score() const { return score_; }
  /// Throws `usage_error` if `other` has another vocabulary.
  text_comparison compare(any_engine& other) const;

 private:
  std::vector<token_id> text_;
  std::vector<std::vector<float>> rows_;  ///< Of log-probabilities.
  text_score score_;
};

}  // namespace strata
