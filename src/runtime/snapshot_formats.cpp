#include "strata/runtime/snapshot_formats.hpp"

#include <fmt/core.h>

#include "strata/model/identity.hpp"

namespace strata::detail {
namespace {

/// Increment a version whenever that back end changes the layout of its recurrent state or KV pages, so that
/// older snapshots on disk are rejected.
constexpr int cpu_layout_version = 1;
constexpr int gpu_layout_version = 1;

/// Session files store these words as part of the layout.
constexpr std::string_view draft_layer_present = ", a draft layer";
constexpr std::string_view draft_layer_absent = ", no draft layer";

}  // namespace

snapshot_format snapshot_format_of(const engine_plan& plan, const engine_options& options) {
  const model_description& whole = plan.model;
  const attention_shape& attention = whole.shape.attention;
  const bool on_host = plan.device.is_host;
  const std::vector<float> rope =
      whole.rope_frequencies.empty() ? std::vector<float>{0} : whole.rope_frequencies;
  return {.model = identity_of(whole, options),
          .layout = fmt::format("{} layout {}, {} KV, rope {:.5g} to {:.5g} with gain {:.4f}{}{}",
                                on_host ? strata::name_of(plan.device.isa) : "GPU",
                                on_host ? cpu_layout_version : gpu_layout_version,
                                attention.kv == kv_format::fp16 ? "fp16" : "int8", rope.front(), rope.back(),
                                attention.rope_gain, whole.drafter ? draft_layer_present : draft_layer_absent,
                                options.routing ? ", lossy routing" : ""),
          .vocabulary = whole.shape.vocabulary,
          .page_positions = page_positions,
          .page_bytes = whole.page_bytes,
          .state_bytes = whole.state_bytes,
          .any_length = whole.state_bytes == 0};
}

bool has_draft_layer(std::string_view layout) {
  return layout.find(draft_layer_present) != std::string_view::npos;
}

model_description without_draft_file(model_description model) {
  model.files.resize(1);
  return model;
}

snapshot_format without_draft_layer(snapshot_format format, const model_description& model,
                                    const engine_options& options) {
  if (!model.drafter || !has_draft_layer(format.layout)) return format;
  const layer& body = model.drafter->body;
  format.model = identity_of(without_draft_file(model), options);
  format.layout.replace(format.layout.find(draft_layer_present), draft_layer_present.size(),
                        draft_layer_absent);
  if (const auto* attention = std::get_if<attention_mixer>(&body.mixer))
    format.page_bytes = attention->page_offset;
  format.state_bytes = body.state.offset;
  format.any_length = format.state_bytes == 0;
  return format;
}

}  // namespace strata::detail
