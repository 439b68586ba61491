#pragma once

// The format of the snapshots that an engine makes, and of those that it would make without its draft layer.

#include <string_view>

#include "strata/kv/snapshot.hpp"
#include "strata/runtime/plan/engine_plan.hpp"

namespace strata::detail {

snapshot_format snapshot_format_of(const engine_plan& plan, const engine_options& options);

/// Whether the snapshots with this `snapshot_format::layout` include a draft layer.
bool has_draft_layer(std::string_view layout);

/// A copy of `model` that has the identity of the model alone, without a separate draft layer's file.
model_description without_draft_file(model_description model);

/// The format that an engine would have without its draft layer, given the `format` that it has with it. The
/// draft layer's bytes come last in each KV page and in the recurrent state, so the rest is laid out alike.
snapshot_format without_draft_layer(snapshot_format format, const model_description& model,
                                    const engine_options& options);

}  // namespace strata::detail
