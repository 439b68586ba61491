#pragma once

// Measures what a model's lossy options cost in quality: lossy routing, an int8 KV cache, and a context
// extended past the trained length.

#include <optional>

#include "strata/evaluation.hpp"
#include "strata/hub/found_model.hpp"

namespace strata::detail::bench {

struct quality_result {
  text_score exact;                      ///< With every lossy option turned off.
  std::optional<text_comparison> lossy;  ///< With the options as given. Unset if none of them is lossy.
};

/// Scores `text` with an exact engine, and then with the lossy one. The first is unloaded before the second
/// is loaded, so the two need not fit in memory together.
quality_result measure_quality(const found_model& model, std::span<const token_id> text);

}  // namespace strata::detail::bench
