#pragma once

// The memory through which host and device share out the experts' work.

#include "strata/backend/carver.hpp"
#include "strata/backend/expert_operations.hpp"
#include "strata/storage/catalogue.hpp"

namespace strata::detail {

/// Pinned room for experts whose storage the device cannot read: so many for copies ahead of need, and as
/// many for one layer's fetches.
inline constexpr int bounce_slots = 16;

/// The largest of the first so many layers of experts.
std::size_t largest_layer(const expert_catalogue& catalogue, int moe_layers);

/// A prompt chunk's work for the device. One copy is pinned, and one is the device's.
struct group_lists {
  group_lists() = default;
  group_lists(carver& room, const expert_shape& shape, int rows);

  expert_group* groups = nullptr;
  std::int32_t* order = nullptr;
  std::int32_t* host_rows = nullptr;
  std::size_t bytes = 0;  ///< From `groups` to the end.
};

/// All of this is pinned.
struct exchange_buffers {
  /// A prompt chunk has up to `chunk` rows, of whose picks the CPU serves up to `host_selections`. Without a
  /// fast tier (`tiered`), nothing crosses and the CPU works in place.
  exchange_buffers(carver& room, const expert_catalogue& catalogue, const expert_shape& shape, bool tiered,
                   int chunk, int host_selections);

  expert_mailbox* mailboxes;
  step_alarm* alarm;
  float* logits;  ///< See `posted_logits`.
  float* inputs;
  float* outputs;
  std::int32_t* prefill_selections;
  group_lists lists;
  std::byte* upload_bounce;
  std::byte* fetch_bounce;
};

}  // namespace strata::detail
