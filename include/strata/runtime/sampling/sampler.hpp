#pragma once

#include <bitset>
#include <functional>
#include <optional>
#include <span>

#include "strata/generation.hpp"
#include "strata/runtime/sampling/logit_row.hpp"
#include "strata/text/token_constraint.hpp"

namespace strata::detail {

/// Chooses one request's tokens from their logits. A choice depends only on the options, the logits, the
/// tokens `before` it and the grammar constraint, which may be null.
class sampler {
 public:
  /// Throws `usage_error`, naming the option, if one is out of range. The tokens before a choice start with a
  /// prompt of `prompt_length`, which the presence and frequency penalties do not count.
  sampler(sampling_options options, int vocabulary, std::size_t prompt_length = 0);

  int vocabulary() const { return vocabulary_; }

  /// The fast path, from the few best logits that the device has sent. It returns the token that the whole
  /// row would give, or nothing if a token that is not among them could win.
  std::optional<token_id> sample(const best_logits& row, std::span<const token_id> before,
                                 token_constraint* constraint = nullptr);
  /// Samples from the whole row. `found`, if given, is what the device has sent of it, which saves work.
  token_id sample(std::span<const float> logits, std::span<const token_id> before,
                  token_constraint* constraint = nullptr, const best_logits* found = nullptr);

 private:
  /// The outcome of sampling from `candidates_`. Weights are relative to the first candidate's.
  struct draw {
    token_id winner;
    double noisy_score;
    double weight_before;  ///< Of the candidates that rank before the winner.
    bool fills_top_p;      ///< Top-p keeps no token that ranks after the candidates.
  };

  /// Has the bit of each token that may matter, at its id modulo the size.
  using token_filter = std::bitset<4096>;

  bool has_penalties() const;
  /// Returns the logits after the constraint, the bias and the penalties: `logits` itself if none applies.
  std::span<const float> adjusted(std::span<const float> logits, std::span<const token_id> before,
                                  token_constraint* constraint);
  /// Applies the bias and the penalties. `find` returns a token's logit, or null to leave that token out.
  /// `may_matter` only saves time, since a long penalty window has thousands of tokens.
  void adjust(std::span<const token_id> before, const token_filter& may_matter,
              const std::function<float*(token_id)>& find);
  /// The least logit that can be sampled beside `best`. Lower ones are too unlikely to matter.
  float least_beside(float best) const;
  /// The same, if min-p applies too.
  float floor_beside(float best) const;
  /// The log of a token's weight beside the first candidate.
  double score_of(float logit) const;
  double weight_of_candidates() const;
  /// Draws from the sorted `candidates_`, as if all the tokens that pass top-k weighed `total`.
  draw draw_candidate(double total, const sampling_noise& noise) const;
  /// Samples from the sorted `candidates_`, which are only the first of the tokens that pass top-k. Returns
  /// nothing unless `listed`, the best logits before any adjustment, shows that the others cannot matter.
  std::optional<token_id> sample_first_candidates(std::span<const candidate> listed, float log_sum,
                                                  const sampling_noise& noise) const;
  /// Samples from `candidates_`, which must include every token that passes top-k.
  token_id sample_candidates(const sampling_noise& noise);
  /// Samples without top-k, and so from up to the whole vocabulary.
  token_id sample_row(const logit_row& row, const sampling_noise& noise) const;

  sampling_options options_;
  int vocabulary_;
  std::size_t prompt_length_;
  bool only_lowers_;  ///< No bias or penalty raises a logit.
  std::vector<candidate> candidates_;
  std::vector<float> logits_;
  std::vector<std::uint8_t> allowed_;
  /// For each token in the penalty window, one more than its uses in the reply. All zeros between calls.
  std::vector<int> uses_;
};

}  // namespace strata::detail
