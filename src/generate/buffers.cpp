#include "strata/generate/buffers.hpp"

#include "strata/generate/memory_plan.hpp"
#include "strata/model/lookups.hpp"

namespace strata::detail {

step_inputs::step_inputs(carver& room, const model_description& model) {
  const std::size_t start = room.used();
  ticket = room.take<std::uint32_t>(1);
  rows = room.take<segment>(1);
  embeddings = room.take<std::byte>(max_window_rows * embedding_bytes(model));
  ngram_rows = room.take<std::byte>(max_window_rows * ngram_bytes(model));
  table = room.take<const std::byte*>(model.experts.size() * model.shape.experts.count);
  bytes = room.used() - start;
}

step_memory::step_memory(carver& room, const model_description& model, const backend_sizes& sizes,
                         int window_rows)
    : inputs(room, model),
      trunk(room, model.shape.streams, window_rows),
      draft(room, model.shape.streams, window_rows),
      scratch(room, model, sizes, pass::decode, window_rows, model.context),
      ledger(room.take<std::byte>(model.experts.empty() ? 0 : sizes.ledger_bytes(model.shape.experts))),
      logits(room.take<float>(static_cast<std::size_t>(max_window_rows) * model.shape.vocabulary)),
      state(room.take<std::byte>(model.state_bytes)),
      pages(room.take<std::byte*>(page_count(model.context))),
      extra_head(model.weights[model.head.index].shape) {
  extra_head.rows = model.drafter ? model.drafter->extra_tokens : 0;
  extra_head.data = room.take<std::byte>(sizes.matrix_bytes(extra_head));
}

prompt_memory::prompt_memory(carver& room, const model_description& model, const backend_sizes& sizes,
                             const prompt_layout& layout, int context)
    : staging(room.take<std::byte>(layout.staging_bytes)),
      carried(room, model.shape.streams, layout.span),
      scratch(room, model, sizes, pass::prompt, layout.chunk, context),
      lists(room, model.shape.experts, layout.chunk),
      segments(room.take<segment>(ceil_div(layout.span, layout.chunk))),
      embeddings(room.take<std::byte>((layout.span + 1) * embedding_bytes(model))),
      ngram_rows(room.take<std::byte>(layout.span * ngram_bytes(model))) {}

pinned_memory::pinned_memory(carver& room, const model_description& model, const memory_plan& plan)
    : inputs(room, model),
      exchange(room, model.experts, model.shape.experts, plan.tiered, plan.longest_chunk, plan.host_picks),
      best(room.take<best_logits>(max_window_rows)),
      logits(room.take<float>(model.shape.vocabulary)),
      segments(room.take<segment>(plan.longest_span)),
      embeddings(room.take<std::byte>((plan.longest_span + 1) * embedding_bytes(model))),
      ngram_rows(room.take<std::byte>(plan.longest_span * ngram_bytes(model))) {}

}  // namespace strata::detail
