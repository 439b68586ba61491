#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "strata/storage/profile.hpp"

namespace strata::detail {

/// The expert's index in a router's selection. A selection that lossy routing skipped is stored as the
/// complement (~) of the id.
constexpr int expert_of(std::int32_t selection) { return selection < 0 ? ~selection : selection; }

/// Usage statistics for one layer's experts, from which the built-in eviction policy takes its scores. It
/// keeps three exponential moving averages of how strongly the router preferred each expert: over the last
/// few tokens, the last dozens and the last hundreds. It also counts selections over tens of thousands of
/// tokens, for choices that change slowly, such as which experts are cached at load.
class expert_usage {
 public:
  explicit expert_usage(int experts);

  /// `selections` has `top_k` experts for each token, oldest token first. Given the tokens' router `logits`,
  /// an expert that was nearly selected gains score too, which is far more informative in a layer with
  /// hundreds of experts.
  void observe(std::span<const std::int32_t> selections, int top_k, std::span<const float> logits = {});

  /// The built-in eviction policy's score for each expert.
  std::span<const float> scores() const { return total_; }

  /// The expert's long-run selections per token.
  float frequency(int expert) const { return selections_[expert] * per_token_; }
  /// The number of tokens that `frequency` is averaged over, after decay.
  float tokens() const { return tokens_; }
  /// A slow-moving score, for placements that last hundreds of tokens, such as which experts stay in RAM.
  float worth(int expert) const {
    return averages_[1][expert] / 3 + averages_[2][expert] + frequency(expert);
  }

  /// The long-run frequencies, to be saved in the profile file (storage/profile.hpp). `resume` restores them
  /// in a later run.
  layer_profile profile() const;
  void resume(const layer_profile& earlier);
  /// When a conversation resumes from the prefix cache, restarts the moving averages of each expert's use
  /// from the `scores()` that were saved with it, so that the cache favours its experts again. The fastest
  /// average restarts at zero.
  void recall(std::span<const float> earlier);

 private:
  /// One value for each of the three moving averages of an expert's use (fast, medium and slow), and one for
  /// the long-run selection count.
  using weights = std::array<float, 4>;

  void add_affinity(std::span<const std::int32_t> selections, std::span<const float> logits,
                    const weights& weight);
  void add_up();
  void count_tokens(float tokens);

  std::array<std::vector<float>, 3> averages_;
  std::vector<float> total_, selections_, affinity_;
  float tokens_ = 0, per_token_ = 0;
};

}  // namespace strata::detail
