#pragma once

// The operations of a routed feed-forward. A pick is one row's choice of one expert, numbered
// row * picks + rank. Every expert follows quant/arithmetic.hpp, wherever it runs.
//
// A decode window runs:  route, fetch, experts, combine
// and the host answers its misses through a mailbox meanwhile. A layer whose experts are all cached has no
// mailbox, and skips the fetch. Dense operations may come between any two steps.
//
// A prompt runs:  route, any number of grouped runs that the host lays out, combine.

#include "strata/backend/operations.hpp"

namespace strata::detail {

/// The most rows of a decode window, over all its sequences, and the most picks that they make.
inline constexpr int max_decode_rows = 32;
inline constexpr int max_decode_selections = max_decode_rows * max_top_k;

/// A forecast is a later layer's router, applied to this layer's input. One layer is time enough for an
/// expert to cross the link, and ten for it to come from the drive.
inline constexpr int max_predictions = 2;
inline constexpr int prediction_distances[max_predictions] = {1, 10};

STRATA_HOST_DEVICE constexpr int logits_stride(const expert_shape& shape, int rows) {
  return round_up(rows * shape.count, 4);
}

/// Copy a packed expert from pinned host memory into a slot, and run it from there. With no `source`, it has
/// reached the slot already.
struct expert_fetch {
  const std::byte* source;
  std::byte* slot;
  std::int32_t expert;
};

/// Where device and host meet for one layer, in pinned memory. Each side writes its data, then releases
/// the step's ticket into a flag; each flag has a cache line to itself.
struct expert_mailbox {
  /// The device has written `selections`, and the layer's `host_logits` and `host_inputs`.
  alignas(64) std::uint32_t posted;
  alignas(64) std::int32_t selections[max_decode_selections];

  /// The host has written the fetches. The device waits for this only if a pick missed.
  alignas(64) std::uint32_t planned;
  std::int32_t fetch_count;
  expert_fetch fetches[max_decode_selections];

  /// The host has written `host_outputs` for the misses that it did not have fetched. The device waits
  /// for this only if there are such.
  alignas(64) std::uint32_t served;
};

/// How long the host watches a mailbox for a post before it takes the device to have hung.
inline constexpr double host_patience_seconds = 30;

/// In pinned memory. Once it is not zero, no wait of the step waits any more, and the step's results are
/// void. The host raises it to give up; a wait raises it when its deadline passes.
struct step_alarm {
  enum : std::uint32_t { quiet, raised_by_host, deadline_passed };
  alignas(64) std::uint32_t state;
};

/// One routed feed-forward. All its steps are handed the same.
struct routed_layer {
  expert_shape shape;
  const float* input;
  const float* logits;
  const std::byte* const* residency;  ///< For each expert, its slot or null. Unused by a prompt.

  std::int32_t* selections;  ///< The expert of each pick, or its complement (~) if routing skipped it.
  float* weights;            ///< Of each pick: the softmax of the row's picked logits, skipped ones included.
  float* outputs;            ///< A row for each pick.

  // For decode windows only.
  std::byte* work_list;  ///< `work_list_bytes(shape)` in which the back end keeps notes between the steps.
  expert_mailbox* mailbox;
  const std::uint32_t* ticket;  ///< In device memory.
  step_alarm* alarm;
  float* host_inputs;  ///< Pinned: a copy of `input`.
  float* host_logits;  ///< Pinned and optional: a copy of `logits`, with their forecasts.
  int predictions;     ///< So many more sets of logits follow the first, `logits_stride` apart.

  /// Pinned. In a decode window, it has a row for each pick; in a prompt, `host_rows` says which.
  const float* host_outputs;
  /// For prompts only, and optional: each pick's row of `host_outputs`, or -1 if it is in `outputs`.
  const std::int32_t* host_rows;
};

/// Writes `outputs` for the picks whose experts were cached when `route` ran, or were fetched since.
struct experts_op {
  routed_layer layer;
};

/// Waits for the host's plan, and makes its copies.
struct fetch_op {
  routed_layer layer;
};

/// One packed expert in device memory, and the picks order[first], ..., order[first + count - 1].
struct expert_group {
  const std::byte* weights;
  std::int32_t first;
  std::int32_t count;
};

/// Writes `outputs` for the picks of some groups. Groups are not empty, and come by descending count.
struct grouped_experts_op {
  routed_layer layer;
  const expert_group* groups;
  const std::int32_t* order;
  int group_count;
  int selection_count;  ///< Over these groups.
  int largest;          ///< The first group's count.
};

/// Waits for the host's outputs, if a decode window has any. Then, from zero and in rank order,
/// out += weight * output over the picks not skipped, and last the same for `shared`, if there is
/// one, with the weight sigmoid(shared_gate[row]).
struct combine_op {
  routed_layer layer;
  const float* shared;
  const float* shared_gate;
  float* out;
};

/// One row through an expert on the host.
struct host_row {
  std::int32_t input;
  std::int32_t output;
};

/// An expert in host memory, with no alignment promised beyond a GGUF's, and the rows that picked it.
struct host_expert {
  const std::byte *gate, *up, *down;
  const host_row* rows;
  int row_count;
};

/// Runs experts on the host's cores. All pointers are the host's.
struct host_experts_op {
  expert_shape shape;
  const host_expert* experts;
  int expert_count;
  const float* inputs;
  int input_rows;
  float* outputs;
};

}  // namespace strata::detail
