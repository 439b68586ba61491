#pragma once

// The expert profile: usage statistics saved between runs, so that the most used experts are cached from the
// first token.

#include <filesystem>
#include <span>
#include <vector>

namespace strata::detail {

/// How often each expert of one MoE layer was selected.
struct layer_profile {
  float tokens = 0;                ///< The number of tokens that the statistics are based on.
  std::vector<float> frequency{};  ///< Each expert's selections per token.
};

/// One entry for each MoE layer.
using expert_profile = std::vector<layer_profile>;

/// Returns the `count` experts with the highest `worth`, preferring the lower index in a tie. The result is
/// sorted by index, which is also their order in the file.
std::vector<int> worthiest(std::span<const float> worth, int count);

/// Returns an empty profile if the file is missing, is damaged, or is for a model whose layers do not have
/// `experts` experts. Throws if the file is not a profile of this version, so that it is never overwritten.
expert_profile read_profile(const std::filesystem::path& path, int experts);

/// Replaces the file atomically, or throws and leaves it unchanged. Does nothing if another engine is saving
/// it right now. All layers must have the same number of experts.
void write_profile(const std::filesystem::path& path, const expert_profile& profile);

}  // namespace strata::detail
