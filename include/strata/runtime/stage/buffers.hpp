#pragma once

// The layouts of the decode, prefill and pinned buffers. The same constructors first measure them for the
// memory plan, and then carve them from the stage's allocations.

#include "strata/kv/page_pool.hpp"
#include "strata/model/activations.hpp"
#include "strata/model/vision/weights.hpp"
#include "strata/moe/offload/buffers.hpp"

namespace strata::detail {

struct memory_plan;

/// The inputs of a decode step. The host writes them to a pinned copy, and the step begins by copying that to
/// the device.
struct step_inputs {
  step_inputs(carver& room, const model_description& model, const memory_plan& plan);

  /// For a step of `rows` tokens, these return the start of its n-gram embeddings and the end of all its
  /// inputs.
  std::byte* ngram_rows(const model_description& model, int rows) const;
  std::byte* end(const model_description& model, int rows) const;

  /// Each expert's address in the cache. It comes first so that the copy can skip it when all experts are
  /// cached and it never changes.
  const std::byte** table;
  /// The step's sequence number, which tags the mailbox messages between the device and the host.
  std::uint32_t* ticket;
  segment* segments;
  /// If the model has a vision tower, a list for each segment's `rope`, `rope_stride` entries apart.
  rope_position* rope;
  static constexpr int rope_stride = rope_history + max_window_rows;
  std::byte* embeddings;  ///< The embeddings of the step's tokens, and of the token that may follow them.
};

/// The decode buffers: everything permanently on the device other than the dense weights and the arena.
struct step_memory {
  step_memory(carver& room, const model_description& model, const backend_sizes& sizes,
              const memory_plan& plan);

  step_inputs inputs;
  residual_buffers trunk;
  residual_buffers draft;
  float* draft_source;  ///< For each drafting sequence, the residual from which its next draft starts.
  layer_scratch scratch;
  std::byte* work_list;
  std::byte* divided_expert;  ///< Room for one expert, if `memory_plan::divides_experts`.
  float* logits;
  std::byte** pages;    ///< A KV page table for each sequence.
  matrix short_head{};  ///< Copies of the output head's rows for a draft's shortlist: see `shortlist_op`.
};

/// Each sequence's shortlist reads about a fifth of the output head's bytes, so more sequences than this
/// share one pass over the whole head instead.
inline constexpr int max_shortlists = 4;

/// The most recurrent-state checkpoints that any prefill takes.
inline constexpr int max_checkpoints = 64;

/// The most tokens whose logits are computed at once to score a prompt. Each such batch reads the whole
/// output head.
inline constexpr int max_scored_rows = 64;

/// Returns the rows of `step_memory::logits`, which a prefill may use too.
int result_rows(const memory_plan& plan);

/// How a prefill is divided, in tokens. A span goes through all of a stage's layers before the next span
/// starts, and through each layer one chunk at a time.
struct prefill_layout {
  int span = 0;
  int chunk = 0;
  /// The size of the device buffer into which uncached experts are copied.
  std::size_t staging_bytes = 0;
  int checkpoints = 0;     ///< The number of copies of the recurrent state to make room for.
  int scored_rows = 0;     ///< The rows of logits to make room for, with which to score a prompt.
  int picture_tokens = 0;  ///< The tokens of the largest picture that the vision tower must have room for.
  /// Whether the tower's weights are copied to the device, rather than used where they are in RAM.
  bool copies_tower = false;
  int prompts = 1;  ///< Several in a batched prefill.
};

/// The vision tower's device buffers.
struct tower_buffers {
  tower_buffers() = default;
  tower_buffers(carver& room, const vision_description& tower, const backend_sizes& sizes,
                const prefill_layout& layout);

  /// Each has room for any one part of the weights. Both are null unless `prefill_layout::copies_tower`.
  std::byte* slots[2] = {};
  std::uint8_t* pixels = nullptr;
  float* residual = nullptr;
  float* embeddings = nullptr;  ///< The tower's output.
  std::byte* workspace = nullptr;
  std::size_t workspace_size = 0;
};

/// The device buffers that a prefill borrows from the arena.
struct prefill_memory {
  prefill_memory(carver& room, const model_description& model, const backend_sizes& sizes,
                 const prefill_layout& layout, int context);

  /// The tower runs before a span's first layer, so its buffers overlap the next two.
  tower_buffers tower;
  std::byte* staging = nullptr;
  layer_scratch scratch;
  residual_buffers carried;
  group_lists lists;
  segment* segments;      ///< One for each slice, which is a chunk, cut at checkpoints and prompts' ends.
  std::byte* embeddings;  ///< The embeddings of each prompt's tokens, and of the token after them.
  std::byte* ngram_rows;
  std::byte* states;    ///< A copy of the recurrent state for each checkpoint.
  float* logits;        ///< See `prefill_layout::scored_rows`.
  rope_position* rope;  ///< If the model has a vision tower, the list for the span's `segment::rope`.

 private:
  /// Lays out the three buffers that overlap, and returns `room` for those that follow.
  carver& overlay(carver& room, const model_description& model, const backend_sizes& sizes,
                  const prefill_layout& layout, int context);
};

/// A stage's pinned host buffers. Experts that the storage policy pins are not included.
struct pinned_memory {
  pinned_memory(carver& room, const model_description& model, const memory_plan& plan);

  step_inputs inputs;
  exchange_buffers exchange;
  /// A decode step's residual stream, coming from the previous stage or going to the next.
  residual_buffers handed;
  best_logits* best;
  token_id* shortlists;  ///< The tokens of each drafting sequence's shortlist.
  float* logits;         ///< The logits of one token.
  float* scored;         ///< For each scored row, the logit of the prompt's next token.
  std::byte** pages;
  segment* segments;
  std::byte* embeddings;
  std::byte* ngram_rows;
  std::byte* offloaded;  ///< The offloaded KV pages: see `kv_offload_pool`.
  /// A copy of the experts' gate and up biases, for the experts that the CPU runs beside a GPU.
  float* biases;
  tower_weights tower;
};

}  // namespace strata::detail
