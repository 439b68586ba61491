#pragma once

// The router kernel for decode, and `gpu::route`, which launches it. A unit that includes this can
// instantiate `route` for a policy of its own, as router.cu does.

#include "gpu/kernels.hpp"
#include "gpu/moe_work_list.hpp"
#include "gpu/row_router.cuh"

namespace strata::detail::gpu {

void route_prefill(const stream& on, int rows, const routed_layer& layer);

namespace window_router {

inline constexpr int least_threads = 8 * warp_size;
inline constexpr int spare_warps = 6;  ///< Extra warps, which run `supply_host`.

/// The largest block: as many warps as shared memory has room for.
template <int Experts>
inline constexpr int most_threads = 8 * max_experts / Experts * warp_size;

template <int Experts>
struct block_scratch {
  static_assert(max_decode_rows <= 32);

  const std::byte* slots[Experts];
  std::uint32_t rows_of[Experts];  ///< A bit for each token that selected the expert.
  std::uint32_t
      /// A byte for each expert, which counts its selections that may not be skipped.
      required_counts[Experts / 4];
  std::int16_t first_group[Experts];
  std::int16_t selections[max_decode_selections];
  router_scratch<Experts> of_warp[most_threads<Experts> / warp_size];
  int cached_groups;
  int missed_groups;

  STRATA_DEVICE bool needed(int expert) const {
    return (required_counts[expert / 4] >> expert % 4 * 8 & 0xFF) != 0;
  }
  STRATA_DEVICE int selections_before(int expert, int row) const {
    return count_bits(rows_of[expert] & ((1U << row) - 1));
  }
};

template <int Experts>
STRATA_DEVICE void load_residency(const routed_layer& layer, block_scratch<Experts>& scratch) {
  const int thread = static_cast<int>(threadIdx.x);
  if (thread >= least_threads) return;
  const std::byte* slots[Experts / least_threads];
#pragma unroll
  for (int i = 0; i < Experts / least_threads; ++i)
    slots[i] = layer.residency[min(i * least_threads + thread, layer.shape.count - 1)];
#pragma unroll
  for (int i = 0; i < Experts / least_threads; ++i) {
    scratch.slots[i * least_threads + thread] = slots[i];
    scratch.rows_of[i * least_threads + thread] = 0;
  }
  if (thread < Experts / 4) scratch.required_counts[thread] = 0;
  if (thread == 0) scratch.cached_groups = scratch.missed_groups = 0;
}

/// Copies floats to pinned memory, using the threads from `first_thread` on. Each keeps several 16-byte loads
/// in flight.
STRATA_DEVICE void copy_to_host(float* to, const float* from, int values, int first_thread) {
  constexpr int in_flight = 8;
  const int count = values / 4, threads = static_cast<int>(blockDim.x) - first_thread;
  for (int first = static_cast<int>(threadIdx.x) - first_thread; first < count;
       first += in_flight * threads) {
    float4 fours[in_flight];
#pragma unroll
    for (int i = 0; i < in_flight; ++i)
      fours[i] = reinterpret_cast<const float4*>(from)[min(first + i * threads, count - 1)];
#pragma unroll
    for (int i = 0; i < in_flight; ++i) {
      // Copied as whole structs, they would go through a Radeon's scratch memory.
      const float4 four{fours[i].x, fours[i].y, fours[i].z, fours[i].w};
      if (first + i * threads < count) reinterpret_cast<float4*>(to)[first + i * threads] = four;
    }
  }
}

/// Copies the router's logits and the layer's input to the host. The warps that have no token do this while
/// the others route. If every warp has a token, all do it afterwards.
STRATA_DEVICE void supply_host(const routed_layer& layer, int rows) {
  const int first_thread = rows * warp_size < static_cast<int>(blockDim.x) ? rows * warp_size : 0;
  if (static_cast<int>(threadIdx.x) < first_thread) return;
  if (layer.host_logits)
    copy_to_host(layer.host_logits, layer.logits, (1 + layer.predictions) * logits_stride(layer.shape, rows),
                 first_thread);
  if (layer.mailbox) copy_to_host(layer.host_inputs, layer.input, rows * layer.shape.width, first_thread);
}

/// Steps 1 to 3 for one token, done by one warp. It also records which selections may not be skipped.
template <int PerLane, class Routing>
STRATA_DEVICE void route_token(const routed_layer& layer, const Routing& policy, row_router<PerLane>& router,
                               int row, block_scratch<PerLane * warp_size>& scratch) {
  const auto cached = [&](int other) { return scratch.slots[other] != nullptr; };
  const layer_routing<Routing> steps{policy, layer.moe_layer};
  const int expert = router.swap_misses(
      steps, cached, router.select(steps, cached, scratch.of_warp[threadIdx.x / warp_size]));
  const float gate_weight = router.weigh(expert, layer.score_biases);
  if (!router.has_selection()) return;
  const float weight = steps.adjust_weight(lane_index(), gate_weight, expert);
  atomic_add(&scratch.rows_of[expert], 1U << row);
  if (cached(expert) || !steps.skips(lane_index(), weight, expert))
    atomic_add(&scratch.required_counts[expert / 4], 1U << expert % 4 * 8);
  scratch.selections[row * max_top_k + lane_index()] = static_cast<std::int16_t>(expert);
  layer.weights[row * layer.shape.top_k + lane_index()] = weight;
}

/// Calls `visit(row, selection, expert)` once for each selection, spread over the block's threads.
template <int Experts, class Visit>
STRATA_DEVICE void each_selection(const routed_layer& layer, int rows, const block_scratch<Experts>& scratch,
                                  Visit visit) {
#pragma unroll 1
  for (int i = static_cast<int>(threadIdx.x); i < rows * max_top_k; i += static_cast<int>(blockDim.x)) {
    const int row = i / max_top_k, rank = i % max_top_k;
    if (rank < layer.shape.top_k) visit(row, row * layer.shape.top_k + rank, scratch.selections[i]);
  }
}

/// Step 4 for one selection: writes its expert, or the complement if it is skipped. An expert's first
/// selection also reserves the expert's groups in the work list.
template <int Experts>
STRATA_DEVICE void finalise_selection(const routed_layer& layer, block_scratch<Experts>& scratch, int row,
                                      int selection, int expert) {
  const bool needed = scratch.needed(expert), cached = scratch.slots[expert] != nullptr;
  const int entry = needed ? expert : ~expert;
  if (layer.mailbox) layer.mailbox->selections[selection] = entry;
  layer.selections[selection] = entry;
  work_list_of(layer).on_host[selection] = needed && !cached;
  if (!needed || scratch.selections_before(expert, row) > 0) return;
  const int groups = ceil_div(count_bits(scratch.rows_of[expert]), group_capacity);
  scratch.first_group[expert] =
      static_cast<std::int16_t>(atomic_add(cached ? &scratch.cached_groups : &scratch.missed_groups, groups));
}

/// Adds a selection to its expert's group in the work list. A group's first selection also writes the group's
/// other fields.
template <int Experts>
STRATA_DEVICE void list_selection(moe_work_list& work_list, const block_scratch<Experts>& scratch, int row,
                                  int selection, int expert) {
  if (!scratch.needed(expert)) return;
  const std::byte* slot = scratch.slots[expert];
  const int before = scratch.selections_before(expert, row);
  selection_group& group = (slot ? work_list.present : work_list.missed)
                               .groups[scratch.first_group[expert] + before / group_capacity];
  group.selections[before % group_capacity] = static_cast<std::int16_t>(selection);
  if (before % group_capacity != 0) return;
  group.weights = slot;
  group.count = min(count_bits(scratch.rows_of[expert]) - before, group_capacity);
  group.expert = expert;
}

/// Routes a whole decode window in one block, in which each warp takes one token at a time. It then builds
/// the work list and posts to the mailbox.
template <int PerLane, class Routing>
__global__ void __launch_bounds__(most_threads<PerLane * warp_size>)
    kernel(routed_layer layer, int rows, Routing policy) {
  STRATA_SHARED(scratch, block_scratch<PerLane * warp_size>);
  release_dependents();
  constexpr int slots_in_sector = 4;
  if (static_cast<int>(threadIdx.x) * slots_in_sector < layer.shape.count) {
    prefetch_l2(static_cast<const void*>(layer.residency + threadIdx.x * slots_in_sector));
  }
  await_inputs();

  int row = static_cast<int>(threadIdx.x) / warp_size;
  const std::uint32_t ticket = layer.mailbox ? *layer.ticket : 0;
  row_router<PerLane> router(layer, min(row, rows - 1));
  load_residency(layer, scratch);
  sync_block();

#pragma unroll 1
  while (row < rows) {
    route_token(layer, policy, router, row, scratch);
    row += static_cast<int>(blockDim.x) / warp_size;
    if (row < rows) router = {layer, row};
  }
  supply_host(layer, rows);
  sync_block();
  each_selection(layer, rows, scratch, [&](int of_row, int selection, int expert) {
    finalise_selection(layer, scratch, of_row, selection, expert);
  });
  sync_block();
  moe_work_list& work_list = work_list_of(layer);
  each_selection(layer, rows, scratch, [&](int of_row, int selection, int expert) {
    list_selection(work_list, scratch, of_row, selection, expert);
  });
  if (threadIdx.x == 0) {
    work_list.present.count = scratch.cached_groups;
    work_list.missed.count = scratch.missed_groups;
  }

  if (!layer.mailbox) return;
  if (threadIdx.x == 0) work_list.planned = work_list.served = {};
  if (threadIdx.x == blockDim.x - 1) store_release(&layer.mailbox->posted, ticket);
}

template <int PerLane, class Routing>
void launch_for(const stream& on, int rows, const routed_layer& layer, const Routing& policy) {
  const int threads = min(max((rows + (layer.mailbox ? spare_warps : 0)) * warp_size, least_threads),
                          most_threads<PerLane * warp_size>);
  launch(on, entry_point<kernel<PerLane, Routing>>, 1, threads, 0, layer, rows, policy);
}

}  // namespace window_router

template <routing_policy Routing>
void route(const stream& on, const window& rows, const routed_layer& layer, const Routing& policy) {
  if (rows.kind == pass::prefill) return route_prefill(on, rows.rows, layer);
  if (layer.shape.count <= usual_experts_per_lane * warp_size)
    return window_router::launch_for<usual_experts_per_lane>(on, rows.rows, layer, policy);
  window_router::launch_for<most_experts_per_lane>(on, rows.rows, layer, policy);
}

}  // namespace strata::detail::gpu
