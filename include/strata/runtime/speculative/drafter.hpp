#pragma once

// Drafting for speculative decoding: which tokens to draft, and how many are worth verifying.

#include <array>

#include "strata/runtime/decode/decode_pipeline.hpp"
#include "strata/runtime/speculative/prompt_lookup.hpp"

namespace strata::detail {

/// Estimates how a decode step's time grows with the number of tokens that it verifies. In an MoE model each
/// further token can add expert misses, so drafts are far from free.
class window_costs {
 public:
  void observe(int verified, double seconds, int tokens);
  /// Returns the time to verify one more token, divided by the average time per generated token. A draft
  /// speeds decoding up only if its probability of being accepted is above this threshold.
  double draft_threshold() const;

 private:
  // Exponentially decaying sums for a least-squares line of step time against tokens verified.
  double count_ = 0, verified_ = 0, verified_squared_ = 0, seconds_ = 0, product_ = 0, tokens_ = 0;
};

/// The acceptance rate of one class of draft candidates, given that all earlier drafts in the window were
/// accepted.
struct acceptance_rate {
  double accepted, trials;
  double rate() const { return accepted / trials; }
};

/// A token that the draft layer or prompt lookup suggested for one position of a window.
struct draft_candidate {
  int depth;  ///< The number of drafts before it in the window.
  token_id token;
  acceptance_rate* source;
};

/// One sequence's next window. The caller sets the first four members, and `drafter::propose` fills in the
/// rest.
struct proposal {
  sequence* owner;
  std::span<const token_id> text;  ///< The job's tokens so far. The last has not been through the model yet.
  prompt_lookup* repetitions;      ///< The prompt lookup index of `text`.
  int max_tokens;

  std::vector<token_id> tokens{};  ///< The last token of `text`, then the drafts.
  /// For each draft, the estimated probability that it and all drafts before it are accepted.
  std::vector<double> probabilities{};
  std::vector<draft_candidate> candidates{};  ///< Every candidate considered, including those not drafted.
};

/// Drafts tokens from two sources: the MTP draft layer, and prompt lookup (what followed an earlier
/// occurrence of the latest tokens). At each position it takes the candidate with the higher measured
/// acceptance rate, and it stops when a draft would cost more time than it is expected to save. Drafts affect
/// only speed, never the output.
class drafter {
 public:
  drafter(model_runner& runner, decode_pipeline& pipeline);

  /// Fills the windows of one step, which may have `max_tokens` in total, with the drafts whose probability
  /// of acceptance is at least `threshold`.
  void propose(std::span<proposal> windows, int max_tokens, double threshold,
               const std::optional<routing::tunable>& routing);
  /// Updates the acceptance rates from the tokens that were `sampled` for a window. Candidates that were not
  /// drafted are scored too, so that an underrated source can recover without costing any verification.
  static void observe(const proposal& window, std::span<const token_id> sampled);

 private:
  /// Appends the best candidate to the window. Returns false if none has a probability of at least
  /// `threshold`.
  bool extend(proposal& window, const best_logits* drafted, repetition& repeated, double threshold);

  model_runner& runner_;
  decode_pipeline& pipeline_;
  /// The draft layer's acceptance rates, by its own probability for the token, in tenths.
  std::array<acceptance_rate, 10> by_confidence_{};
  /// Prompt lookup's acceptance rates, by match length: from 3, 6, 12 and 24 tokens.
  std::array<acceptance_rate, 4> by_match_{};
};

}  // namespace strata::detail
