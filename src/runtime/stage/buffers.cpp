#include "strata/runtime/stage/buffers.hpp"

#include "strata/kv/offload.hpp"
#include "strata/model/lookups.hpp"
#include "strata/runtime/plan/memory_plan.hpp"

namespace strata::detail {
namespace {

std::size_t window_embedding_bytes(const model_description& model, int rows) {
  return aligned((rows + 1) * embedding_bytes(model));
}

std::size_t page_table_entries(const model_description& model, const memory_plan& plan) {
  return static_cast<std::size_t>(plan.sequences()) * table_length(model);
}

std::size_t logit_count(const model_description& model, int rows) {
  return model.head ? static_cast<std::size_t>(rows) * model.shape.vocabulary : 0;
}

std::size_t host_bias_count(const model_description& model, const memory_plan& plan) {
  if (plan.device.is_host) return 0;
  std::size_t count = 0;
  for (const routed_feed_forward* routed : model.routed_feed_forwards()) {
    for (const weight_id id :
         {routed->gate_biases, routed->up_biases, routed->gate_scales, routed->up_scales})
      if (id)
        count += static_cast<std::size_t>(model.weights[id.index].shape.rows) *
                 model.weights[id.index].shape.columns;
  }
  return count;
}

}  // namespace

int result_rows(const memory_plan& plan) { return std::max(plan.step_rows, max_window_rows); }

step_inputs::step_inputs(carver& room, const model_description& model, const memory_plan& plan)
    : table(room.take<const std::byte*>(model.experts.size() * model.shape.experts.count)),
      ticket(room.take<std::uint32_t>(1)),
      segments(room.take<segment>(plan.step_sequences())),
      rope(room.take<rope_position>(model.vision ? plan.step_sequences() * rope_stride : 0)),
      embeddings(room.take<std::byte>(window_embedding_bytes(model, plan.step_rows) +
                                      plan.step_rows * ngram_bytes(model))) {}

std::byte* step_inputs::ngram_rows(const model_description& model, int rows) const {
  return embeddings + window_embedding_bytes(model, rows);
}

std::byte* step_inputs::end(const model_description& model, int rows) const {
  return ngram_rows(model, rows) + aligned(rows * ngram_bytes(model));
}

step_memory::step_memory(carver& room, const model_description& model, const backend_sizes& sizes,
                         const memory_plan& plan)
    : inputs(room, model, plan),
      trunk(room, model.shape.streams, plan.step_rows),
      draft(room, model.shape.streams, plan.step_rows),
      draft_source(room.take<float>(std::size_t{1} * plan.step_sequences() * model.shape.streams.total())),
      scratch(room, model, sizes, pass::decode, plan.step_rows, model.context),
      work_list(room.take<std::byte>(model.experts.empty() ? 0 : sizes.work_list_bytes(model.shape.experts))),
      divided_expert(room.take<std::byte>(plan.divides_experts ? largest_expert(model.experts) : 0)),
      logits(room.take<float>(logit_count(model, result_rows(plan)))),
      pages(room.take<std::byte*>(page_table_entries(model, plan))) {
  if (!model.drafter) return;
  short_head = model.weights[model.head.index].shape;
  short_head.rows = model.drafter->shortlist;
  short_head.data = room.take<std::byte>(sizes.matrix_bytes(short_head));
}

tower_buffers::tower_buffers(carver& room, const vision_description& tower, const backend_sizes& sizes,
                             const prefill_layout& layout) {
  if (layout.copies_tower) {
    const std::size_t largest = std::max({measure<tower_part>(tower, 0), measure<tower_part>(tower, 1),
                                          measure<tower_part>(tower, part_count(tower) - 1)});
    for (std::byte*& slot : slots) slot = room.take<std::byte>(largest);
  }
  const std::size_t tokens = layout.picture_tokens, patches = tokens * patches_per_token;
  pixels = room.take<std::uint8_t>(patches * patch_values);
  residual = room.take<float>(patches * tower.shape.width);
  embeddings = room.take<float>(tokens * tower.shape.output);
  workspace_size = sizes.tower_workspace_bytes(tower.shape, static_cast<int>(patches));
  workspace = room.take<std::byte>(workspace_size);
}

carver& prefill_memory::overlay(carver& room, const model_description& model, const backend_sizes& sizes,
                                const prefill_layout& layout, int context) {
  room.overlay(
      [&] {
        if (model.own_tower() && layout.picture_tokens > 0) tower = {room, *model.own_tower(), sizes, layout};
      },
      [&] {
        staging = room.take<std::byte>(layout.staging_bytes);
        scratch = {room, model, sizes, pass::prefill, layout.chunk, context};
      });
  return room;
}

prefill_memory::prefill_memory(carver& room, const model_description& model, const backend_sizes& sizes,
                               const prefill_layout& layout, int context)
    : carried(overlay(room, model, sizes, layout, context), model.shape.streams, layout.span),
      lists(room, model.shape.experts, layout.chunk),
      segments(
          room.take<segment>(ceil_div(layout.span, layout.chunk) + layout.checkpoints + layout.prompts - 1)),
      embeddings(room.take<std::byte>((layout.span + layout.prompts) * embedding_bytes(model))),
      ngram_rows(room.take<std::byte>(layout.span * ngram_bytes(model))),
      states(room.take<std::byte>(layout.checkpoints * model.state_bytes)),
      logits(room.take<float>(logit_count(model, layout.scored_rows))),
      rope(room.take<rope_position>(model.vision ? rope_history + layout.span : 0)) {}

pinned_memory::pinned_memory(carver& room, const model_description& model, const memory_plan& plan)
    : inputs(room, model, plan),
      exchange(room, model.experts, model.shape.experts, plan.tiered, plan.longest_chunk,
               plan.host_selections),
      handed(room, model.shape.streams, plan.step_rows),
      best(room.take<best_logits>(std::max(result_rows(plan), max_scored_rows))),
      shortlists(room.take<token_id>(model.drafter ? max_shortlists * model.drafter->shortlist : 0)),
      logits(room.take<float>(model.shape.vocabulary)),
      scored(room.take<float>(std::max(result_rows(plan), max_scored_rows))),
      pages(room.take<std::byte*>(page_table_entries(model, plan))),
      segments(room.take<segment>(plan.longest_span + max_checkpoints)),
      embeddings(room.take<std::byte>((plan.longest_span + plan.batch) * embedding_bytes(model))),
      ngram_rows(room.take<std::byte>(plan.longest_span * ngram_bytes(model))),
      offloaded(room.take<std::byte>(plan.kv_offload_bytes)),
      biases(room.take<float>(host_bias_count(model, plan))),
      tower(room, model.own_tower()) {}

}  // namespace strata::detail
