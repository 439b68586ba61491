#pragma once

#include <string>

#include "strata/backend/concept.hpp"
#include "strata/generate/buffers.hpp"

namespace strata::detail {

/// Where everything will lie. It is made before any of it is taken, and what it promises never runs out.
///
/// Beside the dense weights and a step's memory the device has one arena. KV pages grow into it from the
/// front and a prompt borrows from the back; the expert cache has whatever they leave at the time.
struct memory_plan {
  device_info device;
  storage_kind storage = storage_kind::mmap;
  std::string storage_reason;

  std::size_t dense_bytes = 0;
  std::size_t step_bytes = 0;
  std::size_t arena_bytes = 0;
  std::size_t kv_bytes = 0;  ///< At the full context.
  std::size_t pinned_bytes = 0;
  std::size_t expert_bytes = 0;  ///< Of all experts.
  std::uint64_t available_ram = 0;

  int experts = 0;
  int slots = 0;
  std::size_t cache_offset = 0;  ///< In the arena.
  std::size_t cache_bytes = 0;
  bool tiered = false;    ///< The device runs experts from memory of its own.
  bool complete = false;  ///< Every expert has a slot that is never lent.

  int window_rows = 1;
  int longest_span = 0;
  int longest_chunk = 0;
  int host_picks = 0;

  std::size_t device_bytes() const { return dense_bytes + step_bytes + arena_bytes; }
};

/// Throws, naming the setting to change, if an option is out of range or the model cannot fit.
memory_plan plan_memory(const model_description& model, const engine_options& options,
                        const device_info& device, std::uint64_t available_ram, const backend_sizes& sizes);

/// The best way to read `rows` tokens that end at position `context`, within the arena.
prompt_layout plan_prompt(const model_description& model, const memory_plan& plan, const backend_sizes& sizes,
                          int rows, int context);

}  // namespace strata::detail
