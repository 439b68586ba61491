#pragma once

// Sampling with typical-p or XTC. These can drop the best token, so the sampler's shortcuts do not apply.

#include <vector>

#include "strata/generation.hpp"
#include "strata/runtime/sampling/logit_row.hpp"

namespace strata::detail {

/// Whether typical-p or XTC is on. Two tokens cannot both exceed an XTC threshold above a half.
inline bool needs_filter_chain(const sampling_options& options) {
  return options.typical_p < 1 || (options.xtc_probability > 0 && options.xtc_threshold <= 0.5F);
}

/// Applies typical-p, top-p, min-p and XTC to the candidates that passed top-k, and samples from the rest at
/// the temperature. It takes linear time on average, since it partitions the candidates and does not sort.
token_id sample_filter_chain(std::vector<candidate>& candidates, const sampling_options& options,
                             const sampling_noise& noise);

}  // namespace strata::detail
