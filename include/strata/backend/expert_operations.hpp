#pragma once

// The operations of a MoE layer, as plain structs. Each comment is the contract that a back end must keep.
//
// A selection is one token's choice of one expert. Selections are numbered token * top_k + rank. Every expert
// follows quant/arithmetic.hpp to the bit, whichever processor runs it.
//
// A decode step runs:  route, experts_op, fetch_op, experts_op, combine_op.
// Meanwhile the host learns of the cache misses through a mailbox in pinned memory (`expert_mailbox`), and
// either has each missed expert copied to the device or runs it on the CPU. A layer whose experts are all
// cached has no mailbox, no fetch_op and no second experts_op.
// Dense operations may come between any two of these steps.
//
// Prefill runs:  route, any number of grouped_experts_op that the host lays out, combine_op.

#include "strata/backend/operations.hpp"

namespace strata::detail {

/// The most tokens in one decode step, over all its sequences, and the most selections (one token's choice of
/// one expert) that they make.
inline constexpr int max_decode_rows = 32;
inline constexpr int max_decode_selections = max_decode_rows * max_top_k;

/// To predict which experts to prefetch, a later MoE layer's router is applied to this layer's input. These
/// are the distances in layers: one is time enough to copy an expert over PCIe, and ten to read it from disk.
inline constexpr int max_predictions = 2;
inline constexpr int prediction_distances[max_predictions] = {1, 10};

/// A router's logits for `rows` tokens are followed in memory by those of the later routers that predict
/// experts for prefetch. Returns the floats from one such set to the next, rounded up so that each set is
/// 16-byte aligned.
STRATA_HOST_DEVICE constexpr int logits_stride(const expert_shape& shape, int rows) {
  return round_up(rows * shape.count, 4);
}

/// Tells the device to copy a packed expert (its three matrices in one block) from pinned host memory into a
/// cache slot, and to run it from there. A null `source` means that a prefetch has already put the expert in
/// the slot.
struct expert_fetch {
  const std::byte* source;
  std::byte* slot;
  std::int32_t expert;
  /// Not zero for a divided expert: the CPU has multiplied this many rows of its gate and then its up matrix,
  /// and the slot may lack them. See `experts_op::host_sums`.
  std::int32_t host_rows;
};

/// Pinned memory through which device and host exchange one MoE layer's misses during a decode step. Each
/// side writes its data, and then stores the step's sequence number (`routed_layer::ticket`) into a flag with
/// release ordering. Each flag starts a cache line of its own.
struct expert_mailbox {
  /// Set by the device's router (`route`) once it has written `selections` here, and `host_logits` and
  /// `host_inputs` of `routed_layer`. The layer is then said to be "posted".
  alignas(64) std::uint32_t posted;
  alignas(64) std::int32_t selections[max_decode_selections];  ///< A copy of `routed_layer::selections`.

  /// Set by the host once it has written `fetches`, its "plan" of which misses the device is to copy in and
  /// run. The device waits for it only if a selection missed.
  alignas(64) std::uint32_t planned;
  std::int32_t fetch_count;
  expert_fetch fetches[max_decode_selections];

  /// Set by the host once the CPU has written `routed_layer::host_outputs` for the misses that are not among
  /// `fetches`. The device waits for it only if there are such misses.
  alignas(64) std::uint32_t served;
};

/// How long the host waits for a layer's routing (`expert_mailbox::posted`) before it concludes that the
/// device has hung.
inline constexpr double host_patience_seconds = 30;

/// The abort flag of a decode step, in pinned memory. Once it is not `quiet`, the device stops waiting for
/// the host, and the step's results are invalid. The host sets it to abandon the step, and the device sets it
/// when a wait for the host times out.
struct step_alarm {
  enum : std::uint32_t { quiet, raised_by_host, deadline_passed };
  alignas(64) std::uint32_t state;
};

/// What is done to the finished sums of the experts' gate and up matrices: each is multiplied by its expert's
/// scale, and then gets its bias. The arrays are in the order of the experts' ids, and null if the model
/// lacks them. The down matrices' biases and scales are left to `combine_op`.
struct expert_biases {
  const float *gate = nullptr,
              *up = nullptr;  ///< `expert_shape::inner` floats for each expert. Both or neither.
  const float *gate_scales = nullptr, *up_scales = nullptr;  ///< One float for each expert, as NVFP4 has.

  STRATA_HOST_DEVICE bool any() const { return gate || gate_scales || up_scales; }

  /// The same arrays, starting at one expert.
  STRATA_HOST_DEVICE expert_biases from(int expert, int inner) const {
    const std::size_t first = static_cast<std::size_t>(expert) * inner;
    return {gate ? gate + first : nullptr, gate ? up + first : nullptr,
            gate_scales ? gate_scales + expert : nullptr, up_scales ? up_scales + expert : nullptr};
  }
};

/// The buffers of one MoE layer for one decode step or prefill chunk. The back end's `route`, which selects
/// the experts, and the operations after it get the same buffers.
struct routed_layer {
  expert_shape shape;
  /// The layer's number among the whole model's MoE layers, for the routing policy. Valid only in `route`.
  int moe_layer;
  const float* input;   ///< `shape.width` activations for each token.
  const float* logits;  ///< The router's `shape.count` logits for each token.
  /// For each expert, the address of its cache slot, or null if it is not cached. Unused in prefill.
  const std::byte* const* residency;

  /// Written by `route`: each selection's expert, or its complement (~) if a lossy routing policy skipped it.
  std::int32_t* selections;
  /// Written by `route`: each selection's weight. The others are not renormalised when one is skipped.
  float* weights;
  float* outputs;  ///< The expert's output for each selection: `shape.width` floats, not yet weighted.

  // For decode steps only.

  /// Device scratch of the back end's `work_list_bytes(shape)`, in which `route` may leave data for the
  /// layer's later operations, such as the selections grouped by expert.
  std::byte* work_list;
  expert_mailbox* mailbox;      ///< Null if all the layer's experts are cached.
  const std::uint32_t* ticket;  ///< The step's sequence number, in device memory.
  step_alarm* alarm;
  /// Pinned. If there is a mailbox, `route` copies `input` here, for the experts that the CPU runs.
  float* host_inputs;
  /// Pinned, or null. `route` copies `logits` here, with those of the later layers' routers.
  float* host_logits;
  /// How many later routers' logits, which predict experts for prefetch, follow this layer's own in `logits`.
  /// The sets are `logits_stride` apart.
  int predictions;

  /// Pinned: the outputs of the experts that the CPU ran. In decode it has a row for each selection. In
  /// prefill, `host_rows` says which row belongs to which selection.
  const float* host_outputs;
  /// For prefill only, and may be null: each selection's row of `host_outputs`, or -1 if the device ran it
  /// and so wrote to `outputs`.
  const std::int32_t* host_rows;

  expert_biases biases{};  ///< In device memory. `selections` says which expert's a selection gets.
  /// For a sigmoid router, or null. `logits` then holds scores: each expert's sigmoid, plus this bias. The
  /// bias only steers the selection, and a token's weights are its selected sigmoids divided by their sum.
  const float* score_biases = nullptr;
};

/// Decode: runs experts, and writes `outputs` for their selections. After `route`, they are the cached
/// experts. After `fetch_op`, they are those of the mailbox's `fetches`.
struct experts_op {
  routed_layer layer;
  /// Pinned, and null unless this follows `fetch_op` on a `dividing_backend`. For each token it has room for
  /// the finished sums of a gate and an up matrix. The first `expert_fetch::host_rows` of them stand in for
  /// the device's own.
  const float* host_sums = nullptr;
};

/// Decode: if any selected expert is not cached, waits for the host to set `expert_mailbox::planned`, and
/// copies the experts that the mailbox's `fetches` list from pinned RAM into their cache slots.
struct fetch_op {
  routed_layer layer;
};

/// One packed expert in device memory, and the selections that chose it, which are order[first], ...,
/// order[first + count - 1] of `grouped_experts_op`.
struct expert_group {
  const std::byte* weights;
  std::int32_t first;
  std::int32_t count;
};

/// Prefill: a grouped GEMM that runs each group's expert and writes `outputs` for the group's selections. No
/// group is empty, and the groups are sorted by descending count.
struct grouped_experts_op {
  routed_layer layer;
  const expert_group* groups;
  const std::int32_t* order;
  int group_count;
  int selection_count;  ///< The token-expert pairs in all the groups together.
  int largest;          ///< The most tokens that any one expert has: the first group's count.
};

/// Sums each token's expert outputs into `out`. In decode, if the CPU runs any of the experts, it first waits
/// for the host to set `expert_mailbox::served`. Starting from zero and in the order of the token's top-k,
/// out += weight * output for each selection that was not skipped. Last, if `shared` is not null, out +=
/// sigmoid(shared_gate[token]) * shared.
///
/// If they are not null, the expert's row of `down_biases` is added to its output, and its weight is
/// multiplied by its entry in `expert_scales`. Every weight is also multiplied by `routed_scale`. A null
/// `shared_gate` leaves the shared expert's output as it is.
struct combine_op {
  routed_layer layer;
  const float* shared;  ///< The shared expert's output.
  const float* shared_gate;
  float* out;
  const float* down_biases = nullptr;
  const float* expert_scales = nullptr;
  float routed_scale = 1;
};

/// One token that the CPU runs an expert for: the rows of `host_experts_op::inputs` to read and of
/// `host_experts_op::outputs` to write.
struct host_row {
  std::int32_t input;
  std::int32_t output;
};

/// An expert in host memory, and the selections that chose it. Its matrices are only as aligned as in a GGUF.
struct host_expert {
  const std::byte *gate, *up, *down;
  const host_row* rows;
  int row_count;
  expert_biases biases{};  ///< Starting at this expert.
};

/// Runs experts on the host's cores, through the back end's `run_on_host`. All its pointers are to host
/// memory.
struct host_experts_op {
  expert_shape shape;
  const host_expert* experts;
  int expert_count;
  const float* inputs;
  int input_rows;
  float* outputs;
  /// If not zero, only this many rows of the gate and then the up matrix are multiplied, with no scale or
  /// bias. A row of `outputs` then has `2 * shape.inner` floats. Only a `dividing_backend` is asked for this.
  int first_rows = 0;
};

}  // namespace strata::detail
