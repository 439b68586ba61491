#pragma once

#include <filesystem>
#include <span>
#include <vector>

namespace strata::detail {

/// How often one layer's experts were picked.
struct layer_profile {
  float tokens = 0;                ///< That this is drawn from.
  std::vector<float> frequency{};  ///< For each expert, its picks for each token.
};

/// What is remembered from one run to the next, so that the hot experts are in place from the start.
using expert_profile = std::vector<layer_profile>;

/// The `count` experts of most worth, the lower of equals. They are ascending, as in their file.
std::vector<int> worthiest(std::span<const float> worth, int count);

/// Empty if there is no file yet, or if it is damaged or is of a model with other than so many `experts` in a
/// layer. Throws if it is not a profile of this version, so that it is never written over.
expert_profile read_profile(const std::filesystem::path& path, int experts);

/// Replaces the file whole, or throws and leaves it as it was. All layers have the same number of experts.
void write_profile(const std::filesystem::path& path, const expert_profile& profile);

}  // namespace strata::detail
