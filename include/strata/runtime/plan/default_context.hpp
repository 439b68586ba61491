#pragma once

// Lengthens the default context as far as costs short conversations nothing.

#include "strata/runtime/plan/engine_plan.hpp"

namespace strata::detail {

/// Gives `plan`'s stages the longest context, up to the trained length, at which one sequence fits in the
/// memory that the KV pool may take. The batch, the split, the experts' RAM and the number of sequences of
/// the first context that fit at once all stay as they are. `allowed` is what each stage was planned within.
/// The caller must then sum the stages again.
void lengthen_context(engine_plan& plan, const engine_options& options,
                      std::span<const stage_allowance> allowed, const backend_sizes& sizes);

}  // namespace strata::detail
