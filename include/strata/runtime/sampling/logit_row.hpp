#pragma once

#include <limits>
#include <optional>
#include <span>
#include <vector>

#include "strata/backend/operations.hpp"
#include "strata/runtime/sampling/noise.hpp"

namespace strata::detail {

/// The order of sampling's filters: by descending logit, and then by ascending token.
inline bool ranks_before(const candidate& a, const candidate& b) {
  return a.logit != b.logit ? a.logit > b.logit : a.token < b.token;
}

/// A relative error that is well above that of a device's `best_logits::log_sum`, and of the sums here.
inline constexpr double sum_tolerance = 1e-3;

/// A whole row of logits, with the searches that sampling needs. None of them sorts the vocabulary: the row
/// is read once for the greatest logit of each block of tokens, and most blocks are then skipped. NaNs count
/// as minus infinity.
class logit_row {
 public:
  /// `logits` must outlive this. `most_log_sum` is a bound on the log of their softmax's sum, which lets
  /// `passes_top_p` stop early.
  explicit logit_row(std::span<const float> logits,
                     float most_log_sum = std::numeric_limits<float>::infinity());
  /// Takes bounds for the blocks from what the device has found of this very row, instead of reading it. Then
  /// `gather_best` must not be called.
  logit_row(std::span<const float> logits, const best_logits& found);

  /// The first token by `ranks_before`. Its logit is minus infinity if no token has more.
  candidate best() const { return best_; }

  /// Replaces `out` with tokens, in no order, among which are the best `count` that are above `floor`.
  void gather_best(int count, float floor, std::vector<candidate>& out) const;

  /// The token with the greatest logit / temperature + noise, among those whose logits are at least `floor`
  /// and that rank before `end`, if that is given. The best token must be one of them.
  candidate draw(float temperature, const sampling_noise& noise, float floor,
                 std::optional<candidate> end) const;

  /// Whether the tokens that rank before `token` have less probability than `top_p` in all. The best token
  /// always passes.
  bool passes_top_p(candidate token, float temperature, float top_p) const;

 private:
  std::span<const float> block(int index) const;
  /// The probability of the tokens that rank before `token`, over that of the rest. `power` computes 2^x.
  /// It returns 0 as soon as the rest weigh more than `enough` times the best token.
  template <class Power>
  double odds_before(candidate token, float temperature, double enough, Power power) const;

  std::span<const float> logits_;
  std::vector<float> block_maxima_;
  candidate best_{};
  float most_log_sum_;
};

}  // namespace strata::detail
