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

/// Returns the GGUF conversion of a safetensors checkpoint, kept under `cache`. It converts only if there is
/// none for the checkpoint's current files, and deletes the conversions of their earlier versions.
std::filesystem::path converted_checkpoint(const checkpoint_source& source, weight_format format,
                                           const std::filesystem::path& cache,
                                           const progress_callback& progress);

}  // namespace strata::detail
