#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "strata/storage/profile.hpp"

namespace strata::detail {

/// The expert that a pick names, whether or not routing skipped it.
constexpr int expert_of(std::int32_t selection) { return selection < 0 ? ~selection : selection; }

/// Guesses how soon each of a layer's experts will be wanted, from how the router favoured it over the last
/// few tokens (the phrase), the last dozens (the topic) and the last hundreds (the language). It also counts
/// picks over tens of thousands, for what changes slowly.
class expert_usage {
 public:
  explicit expert_usage(int experts);

  /// `selections` holds whole rows of `top_k`, oldest first. With the rows' `logits`, an expert that was
  /// nearly picked warms up too, which tells far more about a layer with hundreds.
  void observe(std::span<const std::int32_t> selections, int top_k, std::span<const float> logits = {});

  /// The built-in eviction policy's score for each expert.
  std::span<const float> scores() const { return total_; }

  /// Picks for each token, in the long run.
  float frequency(int expert) const { return selections_[expert] * per_token_; }
  /// How many tokens that is drawn from.
  float tokens() const { return tokens_; }
  /// The guess for a place that an expert keeps for hundreds of tokens.
  float worth(int expert) const {
    return averages_[1][expert] / 3 + averages_[2][expert] + frequency(expert);
  }

  layer_profile profile() const;
  void resume(const layer_profile& earlier);
  /// Takes each expert's heat at the end of an earlier conversation for its topic and its language.
  void recall(std::span<const float> earlier);

 private:
  using weights = std::array<float, 4>;  ///< For the three memories, and for the count of picks.

  void add_affinity(std::span<const std::int32_t> selections, std::span<const float> logits,
                    const weights& weight);
  void add_up();
  void count_tokens(float tokens);

  std::array<std::vector<float>, 3> averages_;
  std::vector<float> total_, selections_, affinity_;
  float tokens_ = 0, per_token_ = 0;
};

}  // namespace strata::detail
