#pragma once

#include <optional>

#include "strata/backend/concept.hpp"
#include "strata/runtime/stage/buffers.hpp"

namespace strata::detail {

/// Where everything will lie on one device. It is made before any of it is taken, and what it promises never
/// runs out.
///
/// Beside the dense weights and a step's memory the device has one arena. Sequences' states and KV pages grow
/// into it from the front and a prompt borrows from the back; the expert cache has whatever they leave at the
/// time.
struct memory_plan {
  device_info device;

  std::size_t dense_bytes = 0;
  std::size_t step_bytes = 0;
  std::size_t arena_bytes = 0;
  std::size_t kv_bytes = 0;    ///< One sequence's state and pages on the device, at the full context.
  std::size_t pool_bytes = 0;  ///< The most that all sequences may take together.
  std::size_t pinned_bytes = 0;
  std::size_t kv_offload_bytes = 0;  ///< Of those, for keys and values.
  std::size_t expert_bytes = 0;      ///< Of all experts.

  int experts = 0;
  int slots = 0;
  std::size_t cache_offset = 0;  ///< In the arena.
  std::size_t cache_bytes = 0;
  bool tiered = false;    ///< The device runs experts from memory of its own.
  bool complete = false;  ///< Every expert has a slot that is never lent.

  /// Some experts are on the drive. What a prompt puts out of the cache may have to come from there again.
  bool lacks_ram = false;
  /// Decode reads its guesses from there. Only our own cache can keep them without holding up the host.
  bool reads_ahead = false;

  int batch = 1;        ///< Requests that run at once.
  int window_rows = 1;  ///< Of one sequence in a step.
  int step_rows = 1;    ///< Of all.
  int longest_span = 0;
  int longest_chunk = 0;
  int host_selections = 0;

  /// One more than the batch, for a prompt whose client may come back.
  int sequences() const { return batch + 1; }
  int step_sequences() const { return std::min(batch, step_rows); }
  std::size_t device_bytes() const { return dense_bytes + step_bytes + arena_bytes; }
};

/// What a stage is given to plan with.
struct stage_allowance {
  device_info device;
  std::uint64_t bytes = 0;   ///< Of the device's memory. On the host, pinned buffers come out of it too.
  std::optional<int> slots;  ///< Unset: all that fit in VRAM, and none on a CPU.
  int batch = 1;
  bool alone = true;  ///< It is not part of a split.
};

/// Throws, naming the setting to change, if the model cannot fit.
memory_plan plan_memory(const model_description& model, const engine_options& options,
                        const stage_allowance& allowed, const backend_sizes& sizes);

/// The most checkpoints that one prompt is worth.
int checkpoint_limit(const model_description& model);

/// The most of a layer's slots that may be its core (see `expert_cache`). A prompt of 16K borrows the rest.
int most_core_slots(const model_description& model, const memory_plan& plan);

/// A prompt's new rows, the position at which they end, and its checkpoints.
struct prefill_size {
  int rows, context, checkpoints;
};

/// The best way to read a prompt within `room` bytes. With no cuts, there is one in what the pool leaves.
std::optional<prefill_layout> plan_prefill(const model_description& model, const memory_plan& plan,
                                           const backend_sizes& sizes, const prefill_size& size,
                                           std::size_t room);

}  // namespace strata::detail
