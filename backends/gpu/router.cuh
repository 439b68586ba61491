#pragma once

// Defines `gpu::route`. A unit that includes this can instantiate it for a policy of its own, as router.cu
// does.

#include "gpu/kernels.hpp"
#include "gpu/ledger.hpp"
#include "gpu/row_router.cuh"

namespace strata::detail::gpu {

void route_prompt(const stream& on, int rows, const routed_layer& layer);

namespace window_router {

inline constexpr int threads = max_decode_rows * warp_size;

/// What the window's rows want of one expert: for each row a byte, which is zero if it did not pick it.
struct alignas(std::uint64_t) claims {
  static constexpr std::uint8_t picked = 0x40;
  static constexpr std::uint8_t insists = 0x80;  ///< The pick may not be skipped.
  static constexpr std::uint8_t rank_bits = 0x3F;
  static constexpr std::uint64_t each_row = 0x0101010101010101;

  std::uint8_t of_row[max_decode_rows];

  STRATA_DEVICE bool needed() const { return (bits_as<std::uint64_t>(*this) & insists * each_row) != 0; }
  STRATA_DEVICE bool any_before(int row) const {
    return (bits_as<std::uint64_t>(*this) & ((std::uint64_t{1} << 8 * row) - 1)) != 0;
  }
};

struct shared_notes {
  const std::byte* slots[max_experts];
  claims claimed[max_experts];
  router_notes rows[max_decode_rows];
  int cached_groups;
  int missed_groups;
};

template <int Experts>
STRATA_DEVICE void load_residency(const routed_layer& layer, shared_notes& notes) {
  const std::byte* slots[Experts / threads];
#pragma unroll
  for (int i = 0; i < Experts / threads; ++i) {
    slots[i] = layer.residency[min(i * threads + static_cast<int>(threadIdx.x), layer.shape.count - 1)];
  }
#pragma unroll
  for (int i = 0; i < Experts / threads; ++i) {
    notes.slots[i * threads + threadIdx.x] = slots[i];
    notes.claimed[i * threads + threadIdx.x] = {};
  }
  if (threadIdx.x == 0) notes.cached_groups = notes.missed_groups = 0;
}

STRATA_DEVICE void write_group(pick_group& to, const std::byte* weights, int expert, const claims& claimed,
                               int picks, int first_pick) {
  // The picks are shifted in from the last row down, in front of copies of the first.
  std::uint64_t low = static_cast<std::uint64_t>(first_pick) * 0x0001000100010001;
  std::uint64_t high = low;
  int count = 0;
#pragma unroll
  for (int row = max_decode_rows - 1; row >= 0; --row) {
    if (claimed.of_row[row] == 0) continue;
    high = high << 16 | low >> 48;
    low = low << 16 | static_cast<std::uint32_t>(row * picks + (claimed.of_row[row] & claims::rank_bits));
    ++count;
  }
  pick_group group{weights, count, expert};
  const std::uint64_t words[] = {low, high};
  memcpy(group.picks, words, sizeof group.picks);
  to = group;
}

STRATA_DEVICE void close_list(group_list& list, int count, int pick_count) {
  const int group = static_cast<int>(threadIdx.x);
  if (group == 0) list.count = count;
  if (group >= count && group < pick_count) list.groups[group].count = 0;
}

STRATA_DEVICE void copy_inputs_to_host(const routed_layer& layer, int rows) {
  constexpr int in_flight = 10;
  const int count = rows * layer.shape.width / 4;
  for (int first = static_cast<int>(threadIdx.x); first < count; first += in_flight * threads) {
    float4 values[in_flight];
#pragma unroll
    for (int i = 0; i < in_flight; ++i) {
      values[i] = reinterpret_cast<const float4*>(layer.input)[min(first + i * threads, count - 1)];
    }
#pragma unroll
    for (int i = 0; i < in_flight; ++i) {
      if (first + i * threads < count)
        reinterpret_cast<float4*>(layer.host_inputs)[first + i * threads] = values[i];
    }
  }
}

STRATA_DEVICE void copy_forecast_to_host(const routed_layer& layer, int rows) {
  const int count = ceil_div(rows * layer.shape.count, 4);  // Both ends are padded.
  for (int i = static_cast<int>(threadIdx.x); i < count; i += threads)
    reinterpret_cast<float4*>(layer.host_forecast)[i] = reinterpret_cast<const float4*>(layer.forecast)[i];
}

/// Step 4 for one pick, and all that is written about it. An expert's first pick writes its group.
STRATA_DEVICE void settle_pick(const routed_layer& layer, shared_notes& notes, int row, int expert) {
  const int pick = row * layer.shape.picks + lane_index();
  const claims claimed = notes.claimed[expert];
  const std::byte* slot = notes.slots[expert];
  const int entry = claimed.needed() ? expert : ~expert;
  if (layer.mailbox) layer.mailbox->picks[pick] = entry;
  layer.picks[pick] = entry;

  decode_ledger& ledger = ledger_of(layer);
  ledger.owed[pick] = claimed.needed() && !slot;
  if (!claimed.needed() || claimed.any_before(row)) return;
  group_list& list = slot ? ledger.present : ledger.missed;
  const int group = atomic_add(slot ? &notes.cached_groups : &notes.missed_groups, 1);
  write_group(list.groups[group], slot, expert, claimed, layer.shape.picks, pick);
}

/// One block, with a warp for each row.
template <int PerLane, class Routing>
__global__ void __launch_bounds__(threads) kernel(routed_layer layer, int rows, Routing policy) {
  __shared__ shared_notes notes;
  release_dependents();
  constexpr int slots_in_sector = 4;
  if (static_cast<int>(threadIdx.x) * slots_in_sector < layer.shape.count) {
    prefetch_l2(static_cast<const void*>(layer.residency + threadIdx.x * slots_in_sector));
  }
  await_inputs();

  const int row = static_cast<int>(threadIdx.x) / warp_size;
  const std::uint32_t ticket = layer.mailbox ? *layer.ticket : 0;
  row_router<PerLane> router(layer, min(row, rows - 1));
  load_residency<PerLane * warp_size>(layer, notes);
  if (layer.forecast) copy_forecast_to_host(layer, rows);
  sync_block();

  const bool has_pick = row < rows && router.has_pick();
  int expert = 0;
  if (row < rows) {
    const auto cached = [](int other) { return notes.slots[other] != nullptr; };
    expert = router.swap_misses(policy, cached, router.pick(policy, cached, notes.rows[row]));
    const float weight = router.weigh(expert);
    if (has_pick) {
      const bool insists = cached(expert) || !policy.skips(lane_index(), weight);
      notes.claimed[expert].of_row[row] = claims::picked | (insists ? claims::insists : 0) | lane_index();
      layer.weights[row * layer.shape.picks + lane_index()] = weight;
    }
  }
  sync_block();
  if (has_pick) settle_pick(layer, notes, row, expert);
  sync_block();

  decode_ledger& ledger = ledger_of(layer);
  close_list(ledger.present, notes.cached_groups, rows * layer.shape.picks);

  close_list(ledger.missed, notes.missed_groups, rows * layer.shape.picks);
  if (!layer.mailbox) return;
  if (notes.missed_groups > 0) {
    if (threadIdx.x == 0) ledger.planned = ledger.served = {};
    copy_inputs_to_host(layer, rows);
    sync_block();
  }
  if (threadIdx.x == threads - 1) store_release(&layer.mailbox->posted, ticket);
}

}  // namespace window_router

template <routing_policy Routing>
void route(const stream& on, const window& rows, const routed_layer& layer, const Routing& policy) {
  if (rows.kind == pass::prompt) return route_prompt(on, rows.rows, layer);
  const auto kernel = layer.shape.count <= usual_experts_per_lane * warp_size
                          ? window_router::kernel<usual_experts_per_lane, Routing>
                          : window_router::kernel<most_experts_per_lane, Routing>;
  launch(on, kernel, 1, window_router::threads, 0, layer, rows.rows, policy);
}

}  // namespace strata::detail::gpu
