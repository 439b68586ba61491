#pragma once

#include <filesystem>
#include <string>

#include "strata/core/progress.hpp"
#include "strata/quant/format.hpp"

namespace strata::detail {

struct checkpoint_source {
  std::filesystem::path folder;
  std::string name;      ///< The model's; it also serves as a file name.
  std::string identity;  ///< The same for every version of this checkpoint, and for no other.
};

/// The checkpoint as a GGUF under `cache`, converted now unless it has been since its files last changed.
/// Conversions of earlier versions are deleted.
std::filesystem::path converted_checkpoint(const checkpoint_source& source, weight_format format,
                                           const std::filesystem::path& cache,
                                           const progress_callback& progress);

}  // namespace strata::detail
