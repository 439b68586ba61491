#pragma once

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

  /// The fast path, from the few best logits that the device has sent. It returns the token that the whole
  /// row would give, or nothing if a token that is not among them could win.
  std::optional<token_id> sample(const best_logits& row, std::span<const token_id> before,
                                 token_constraint* constraint = nullptr);
  /// Samples from the whole row.
  token_id sample(std::span<const float> logits, std::span<const token_id> before,
                  token_constraint* constraint = nullptr);

 private:
  bool has_penalties() const;
  /// Applies the bias and the penalties. `find` returns a token's logit, or null to leave that token out.
  void adjust(std::span<const token_id> before, const std::function<float*(token_id)>& find) const;
  /// The least logit that can be sampled beside `best`. Lower ones are too unlikely to matter.
  float least_beside(float best) const;
  /// The same, if min-p applies too.
  float floor_beside(float best) const;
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
};

}  // namespace strata::detail
