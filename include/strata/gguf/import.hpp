#pragma once

// Turns a safetensors checkpoint, as transformers saves it, into a GGUF.

#include <array>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "strata/core/progress.hpp"
#include "strata/quant/format.hpp"

namespace strata::detail {

/// Increase this whenever the same checkpoint would convert to a different file, so that cached conversions
/// are redone.
inline constexpr int importer_version = 3;

/// The formats that an import can write. The first is the default.
inline constexpr std::array import_formats{weight_format::q8_0, weight_format::f16, weight_format::q4_0};

inline constexpr std::string_view single_weight_file = "model.safetensors";
inline constexpr std::string_view weight_index_file = "model.safetensors.index.json";

/// The files that an import reads if they exist, besides the weights and their index.
inline constexpr std::array<std::string_view, 6> checkpoint_side_files{
    "config.json",           "generation_config.json", "special_tokens_map.json",
    "tokenizer_config.json", "chat_template.jinja",    "tokenizer.json"};

/// Returns the names of a checkpoint's safetensors files, from its index file if it has one. The files
/// themselves need not have been downloaded yet.
std::vector<std::string> checkpoint_weight_files(const std::filesystem::path& folder);

/// Throws if config.json describes a model that cannot be imported. Reads nothing else.
void check_checkpoint_config(const std::filesystem::path& folder);

/// Converts the checkpoint in `folder`, streaming a few megabytes at a time. Matrices are stored as `format`,
/// one of `import_formats`, or as F16 if their row length is not a multiple of its block size. Norms and
/// routers stay F32. A failure leaves nothing at `target`.
void import_checkpoint(const std::filesystem::path& folder, std::string_view model_name, weight_format format,
                       const std::filesystem::path& target, const progress_callback& progress);

}  // namespace strata::detail
