#pragma once

// The memory of a step and of a prompt. The memory plan measures these, and the runner carves them.

#include "strata/experts/buffers.hpp"
#include "strata/model/activations.hpp"

namespace strata::detail {

/// What the host hands a decode step. It writes a pinned copy, which the step's first kernel brings over.
struct step_inputs {
  step_inputs(carver& room, const model_description& model);

  std::uint32_t* ticket;
  segment* rows;
  std::byte* embeddings;
  std::byte* ngram_rows;
  const std::byte** table;  ///< Last, so that a table that never changes can stay behind.
  std::size_t bytes;
};

/// All that stays on the device beside the dense weights and the arena.
struct step_memory {
  step_memory(carver& room, const model_description& model, const backend_sizes& sizes, int window_rows);

  step_inputs inputs;
  carried_rows trunk;
  carried_rows draft;
  layer_scratch scratch;
  std::byte* ledger;
  float* logits;  ///< Of `max_window_rows`.
  std::byte* state;
  std::byte** pages;
  matrix extra_head;  ///< Copies of the head's rows for the draft layer's extra tokens.
};

/// How a prompt is cut up: a span goes through all layers before the next starts, and through each layer a
/// chunk at a time.
struct prompt_layout {
  int span = 0;
  int chunk = 0;
  std::size_t staging_bytes = 0;
};

/// What a prompt borrows from the arena.
struct prompt_memory {
  prompt_memory(carver& room, const model_description& model, const backend_sizes& sizes,
                const prompt_layout& layout, int context);

  std::byte* staging;
  carried_rows carried;
  layer_scratch scratch;
  group_lists lists;
  segment* segments;      ///< One for each chunk.
  std::byte* embeddings;  ///< Of the span, and of the token after it.
  std::byte* ngram_rows;
};

struct memory_plan;

/// All that is pinned, storage aside.
struct pinned_memory {
  pinned_memory(carver& room, const model_description& model, const memory_plan& plan);

  step_inputs inputs;
  exchange_buffers exchange;
  best_logits* best;
  float* logits;  ///< One row.
  segment* segments;
  std::byte* embeddings;
  std::byte* ngram_rows;
};

inline int page_count(int positions) { return ceil_div(positions, page_positions); }

}  // namespace strata::detail
