#pragma once

// Plans one stage's device memory and pinned RAM, and the size of each prefill's buffers.

#include <optional>

#include "strata/backend/concept.hpp"
#include "strata/runtime/stage/buffers.hpp"

namespace strata::detail {

/// The memory layout of one device. It is computed before anything is allocated, so that an engine that
/// starts cannot run out of memory later.
///
/// Besides the dense weights and the decode buffers, the device has one allocation, the arena. Sequences'
/// recurrent states and KV pages grow into the arena from the front, and a prefill borrows its buffers from
/// the back. The expert cache uses whatever lies between them at the time.
struct memory_plan {
  device_info device;

  std::size_t dense_bytes = 0;
  std::size_t step_bytes = 0;
  std::size_t arena_bytes = 0;
  /// Device bytes for one sequence's recurrent state and KV pages at the full context.
  std::size_t kv_bytes = 0;
  /// The context that each place in the batch is planned for. It is less than the model's if the default
  /// context has been lengthened, and longer sequences then share the pool with fewer others.
  int usual_context = 0;
  std::size_t usual_kv_bytes = 0;  ///< As `kv_bytes`, at that context.
  /// The most that `pool_bytes` could be without taking too much from the expert cache or the machine.
  std::size_t spare_bytes = 0;
  std::size_t pool_bytes = 0;  ///< The most device bytes that all sequences may take together.
  std::size_t pinned_bytes = 0;
  std::size_t kv_offload_bytes = 0;  ///< The part of `pinned_bytes` that holds offloaded KV pages.
  std::size_t tower_bytes = 0;       ///< The part of `pinned_bytes` that holds the vision tower's weights.
  std::size_t expert_bytes = 0;      ///< The size of all of the stage's experts, cached or not.

  int experts = 0;
  int slots = 0;
  std::size_t cache_offset = 0;  ///< Where the expert cache starts, in bytes from the front of the arena.
  std::size_t cache_bytes = 0;
  bool tiered = false;    ///< Whether the device computes experts from an expert cache in its own memory.
  bool complete = false;  ///< Whether every expert has a permanent slot, so that there are never any misses.

  /// Whether decode may divide a missed expert between the CPU and the device: see `expert_divider`.
  bool divides_experts = false;

  /// Whether RAM cannot hold all experts. An expert that a prefill evicts from the cache may then have to be
  /// read from disk again.
  bool lacks_ram = false;
  /// Whether decode prefetches predicted experts from disk. Only the `unbuffered` policy's own RAM cache can
  /// take such reads without blocking the host.
  bool reads_ahead = false;

  int batch = 1;        ///< The most requests that run at once.
  int window_rows = 1;  ///< The most tokens of one sequence in a decode step.
  int step_rows = 1;    ///< The most tokens of all sequences together in a decode step.
  /// Upper limits for `prefill_layout::span` and `prefill_layout::chunk`, in tokens.
  int longest_span = 0;
  int longest_chunk = 0;
  /// The chunk length that the plan reserves memory for. A span that exceeds `longest_chunk` uses chunks of
  /// that length instead, if they fit.
  int usual_chunk = 0;
  /// The most expert selections of one prefill chunk that the CPU may compute.
  int host_selections = 0;

  /// One more than the batch size, for a cancelled prefill that is kept in case its client retries.
  int sequences() const { return batch + 1; }
  int step_sequences() const { return std::min(batch, step_rows); }
  std::size_t device_bytes() const { return dense_bytes + step_bytes + arena_bytes; }
};

/// The resources within which one stage must be planned.
struct stage_allowance {
  device_info device;
  std::uint64_t bytes = 0;   ///< Device memory. On the CPU back end, pinned buffers also count against it.
  std::optional<int> slots;  ///< Expert cache slots. Unset: as many as fit in VRAM, and none on a CPU.
  int batch = 1;
  bool alone = true;      ///< False if the stage is part of a layer split.
  int usual_context = 0;  ///< See `memory_plan`. 0: the model's context.
};

/// Plans one stage. If it cannot fit, throws an error that names the setting to change.
memory_plan plan_memory(const model_description& model, const engine_options& options,
                        const stage_allowance& allowed, const backend_sizes& sizes);

/// Returns the most recurrent-state checkpoints that one prefill takes: as many as fit in 512 MiB, but from 3
/// to `max_checkpoints`. A model without recurrent state needs none.
int checkpoint_limit(const model_description& model);

/// Returns the most slots per layer that may be core slots, whose experts have no copy in RAM (see
/// `expert_cache`). That is two thirds of them, since a prefill of 16K tokens borrows the rest.
int most_core_slots(const model_description& model, const memory_plan& plan);

/// The size of a prefill: the tokens to process, the longest sequence's length after them, and the number of
/// recurrent-state checkpoints to take.
struct prefill_size {
  int rows, context, checkpoints;
  bool scores = false;     ///< Whether it scores the prompt, which is faster with room for more logits.
  int picture_tokens = 0;  ///< The tokens of its largest picture.
  int prompts = 1;
};

/// Returns the fastest prefill layout whose buffers fit in `room` bytes, if there is one. Without
/// checkpoints, a layout always fits in the part of the arena that sequences cannot take.
std::optional<prefill_layout> plan_prefill(const model_description& model, const memory_plan& plan,
                                           const backend_sizes& sizes, const prefill_size& size,
                                           std::size_t room);

}  // namespace strata::detail
