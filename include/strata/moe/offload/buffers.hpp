#pragma once

// The buffers through which the host and the GPU exchange routing results, activations and expert weights.

#include "strata/backend/carver.hpp"
#include "strata/backend/expert_operations.hpp"
#include "strata/storage/catalogue.hpp"

namespace strata::detail {

/// The experts that a bounce buffer holds. The GPU cannot read unpinned RAM, so such an expert is first
/// copied into a pinned bounce buffer. There is one for the host's copies (`expert_uploader`), and one for
/// those that a kernel makes during decode (`fetch_list`).
inline constexpr int bounce_slots = 16;

/// The bytes of all the experts of the largest of the first `moe_layers` layers.
std::size_t largest_layer(const expert_catalogue& catalogue, int moe_layers);

/// A prefill chunk's selections, grouped by expert for the grouped GEMM. The host fills one copy in pinned
/// memory, and uploads it to a second in VRAM.
struct group_lists {
  group_lists() = default;
  group_lists(carver& room, const expert_shape& shape, int rows);

  expert_group* groups = nullptr;
  std::int32_t* order = nullptr;
  std::int32_t* host_rows = nullptr;
  std::size_t bytes = 0;  ///< The size of all three arrays, which are uploaded in one copy.
};

/// The pinned buffers that both the host and the GPU access. Each GPU of a layer split has its own.
struct exchange_buffers {
  /// Takes the buffers from `room`, a bump allocator. A prefill chunk has up to `chunk` tokens, and the CPU
  /// runs up to `host_selections` of their selections. `tiered` is false if the device keeps no experts in
  /// memory of its own, as on the CPU back end by default: then no weights are copied, and the CPU works
  /// directly on the layer's own buffers.
  exchange_buffers(carver& room, const expert_catalogue& catalogue, const expert_shape& shape, bool tiered,
                   int chunk, int host_selections);

  expert_mailbox* mailboxes;
  step_alarm* alarm;
  float* logits;  ///< Each MoE layer's router logits; see prefetch/posted_logits.hpp.
  float* inputs;
  float* outputs;
  float* sums;  ///< See `experts_op::host_sums`.
  std::int32_t* prefill_selections;
  group_lists lists;
  std::byte* upload_bounce;
  std::byte* fetch_bounce;
};

}  // namespace strata::detail
