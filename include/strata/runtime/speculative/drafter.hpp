#pragma once

#include <array>

#include "strata/runtime/decode/decode_pipeline.hpp"
#include "strata/runtime/speculative/prompt_lookup.hpp"

namespace strata::detail {

/// Learns how a step's time grows with its rows.
class window_costs {
 public:
  void observe(int verified, double seconds, int tokens);
  /// The tokens that could be had in the time that one more row takes. A draft must promise more.
  double draft_threshold() const;

 private:
  // Fading sums for a straight line through (rows, seconds).
  double count_ = 0, verified_ = 0, verified_squared_ = 0, seconds_ = 0, product_ = 0, tokens_ = 0;
};

/// How often one kind of guess was right, once those before it were.
struct acceptance_rate {
  double accepted, trials;
  double rate() const { return accepted / trials; }
};

/// What one source guessed for a place in a window.
struct draft_candidate {
  int depth;  ///< How many drafts come before it.
  token_id token;
  acceptance_rate* source;
};

/// One sequence's next window.
struct proposal {
  sequence* owner;
  std::span<const token_id> text;  ///< It ends with the token that the model has yet to read.
  prompt_lookup* repetitions;      ///< Of that text.
  int max_tokens;

  std::vector<token_id> tokens{};             ///< That token and its drafts.
  std::vector<double> probabilities{};        ///< The chance that each draft stays.
  std::vector<draft_candidate> candidates{};  ///< Also those that did not become drafts.
};

/// Fills windows with guesses, from the draft layer and from repetitions in the text, for as long as they
/// are worth their rows. Guesses change speed and nothing else.
class drafter {
 public:
  drafter(model_runner& runner, decode_pipeline& pipeline);

  /// Fills windows that share a step of up to `most_rows`, with the drafts that promise at least `price`.
  void propose(std::span<proposal> windows, int max_tokens, double threshold,
               const std::optional<routing::tunable>& routing);
  /// Learns from the tokens that one of them yielded. They also judge the guesses that were passed over, so
  /// a source that is thought poor can clear its name at no cost.
  static void observe(const proposal& window, std::span<const token_id> sampled);

 private:
  /// Adds one draft, unless there is none that promises `price`.
  bool extend(proposal& window, const best_logits* drafted, repetition& repeated, double threshold);

  model_runner& runner_;
  decode_pipeline& pipeline_;
  std::array<acceptance_rate, 10> by_confidence_{};
  std::array<acceptance_rate, 4> by_match_{};
};

}  // namespace strata::detail
