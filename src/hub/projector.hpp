#pragma once

// Chooses among the files named mmproj, which hold vision towers, the one that belongs to a model.

#include <span>
#include <string>
#include <vector>

#include "repository.hpp"
#include "strata/core/log.hpp"
#include "strata/hub/resolve.hpp"

namespace strata::detail {

/// The first tower that fits `model`: in its folder or, if that is named after its quant, in the folder
/// above. `warn` is told why each is unusable, if none fits.
std::optional<std::filesystem::path> projector_near(const model_description& model, const log_callback& warn);

/// The first tower that fits `model` in any cached revision of a repository.
std::optional<std::filesystem::path> cached_projector(const model_description& model,
                                                      const repository_cache& cache,
                                                      const log_callback& warn);

/// Downloads the repository's first tower whose header fits `model`, or with `fetch::headers` only that
/// header.
std::optional<std::filesystem::path> download_projector(const model_description& model,
                                                        const repository& remote,
                                                        const progress_callback& progress,
                                                        const log_callback& warn, fetch what);

}  // namespace strata::detail
