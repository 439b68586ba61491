#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "strata/storage/profile.hpp"

namespace strata::detail {

/// The expert that a pick names, whether or not routing skipped it.
constexpr int expert_of(std::int32_t pick) { return pick < 0 ? ~pick : pick; }

/// Guesses how soon each of a layer's experts will be wanted, from how often it was over the last few tokens
/// (the phrase), the last dozens (the topic) and the last hundreds (the language). It also counts over
/// tens of thousands, for what changes slowly.
class expert_heat {
 public:
  explicit expert_heat(int experts);

  /// `picks` holds whole rows of `per_row`, oldest first.
  void observe(std::span<const std::int32_t> picks, int per_row);

  float operator[](int expert) const {
    const std::array<float, 4>& parts = heat_[expert];
    return parts[0] + parts[1] + parts[2];
  }

  /// Picks for each token, in the long run.
  float frequency(int expert) const { return heat_[expert][3] * per_token_; }
  /// How many tokens that is drawn from.
  float tokens() const { return tokens_; }
  /// The guess for a place that an expert keeps for hundreds of tokens.
  float worth(int expert) const { return (*this)[expert] + frequency(expert); }

  layer_profile profile() const;
  void resume(const layer_profile& earlier);
  /// Takes each expert's heat at the end of an earlier conversation for its topic and its language.
  void recall(std::span<const float> earlier);

 private:
  void count_tokens(float tokens);

  std::vector<std::array<float, 4>> heat_;  ///< Four memories, in one SIMD register.
  float tokens_ = 0, per_token_ = 0;
};

}  // namespace strata::detail
