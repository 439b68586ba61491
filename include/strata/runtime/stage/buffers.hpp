#pragma once

// The memory of a step and of a prompt. The memory plan measures these, and the stage carves them.

#include "strata/kv/page_pool.hpp"
#include "strata/model/activations.hpp"
#include "strata/moe/offload/buffers.hpp"

namespace strata::detail {

struct memory_plan;

/// What the host hands a decode step. It writes a pinned copy, which the step's first kernel brings over.
struct step_inputs {
  step_inputs(carver& room, const model_description& model, const memory_plan& plan);

  /// In a window of so many rows: where its n-gram rows lie, and where they end.
  std::byte* ngram_rows(const model_description& model, int rows) const;
  std::byte* end(const model_description& model, int rows) const;

  const std::byte** table;  ///< First, so that a table that never changes can stay behind.
  std::uint32_t* ticket;
  segment* segments;
  std::byte* embeddings;  ///< Of the window's tokens, and of the one that may follow them.
};

/// All that stays on the device beside the dense weights and the arena.
struct step_memory {
  step_memory(carver& room, const model_description& model, const backend_sizes& sizes,
              const memory_plan& plan);

  step_inputs inputs;
  carried_rows trunk;
  carried_rows draft;
  float* draft_source;  ///< The residual that each drafting sequence's next guess starts from.
  layer_scratch scratch;
  std::byte* work_list;
  float* logits;
  std::byte** pages;    ///< A table for each sequence.
  matrix extra_head{};  ///< Copies of the head's rows for the draft layer's extra tokens.
};

/// The most checkpoints that are taken while one prompt is read.
inline constexpr int max_checkpoints = 64;

/// How a prompt is cut up: a span goes through all layers before the next starts, and through each layer a
/// chunk at a time.
struct prefill_layout {
  int span = 0;
  int chunk = 0;
  std::size_t staging_bytes = 0;
  int checkpoints = 0;  ///< Places at which the state is copied.
};

/// What a prompt borrows from the arena.
struct prefill_memory {
  prefill_memory(carver& room, const model_description& model, const backend_sizes& sizes,
                 const prefill_layout& layout, int context);

  std::byte* staging;
  carried_rows carried;
  layer_scratch scratch;
  group_lists lists;
  segment* segments;      ///< One for each piece of a chunk between cuts.
  std::byte* embeddings;  ///< Of the span, and of the token after it.
  std::byte* ngram_rows;
  std::byte* states;  ///< One for each cut.
};

/// All that is pinned, storage aside.
struct pinned_memory {
  pinned_memory(carver& room, const model_description& model, const memory_plan& plan);

  step_inputs inputs;
  exchange_buffers exchange;
  carried_rows handed;  ///< A window on its way from the stage before, or to the stage after.
  best_logits* best;
  float* logits;  ///< One row.
  std::byte** pages;
  segment* segments;
  std::byte* embeddings;
  std::byte* ngram_rows;
  std::byte* offloaded;  ///< See `kv_offload_pool`.
};

}  // namespace strata::detail
