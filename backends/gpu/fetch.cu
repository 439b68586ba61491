// The kernel of `fetch_op`: it waits for the host's plan, and copies missed experts from pinned RAM into
// cache slots.

#include "gpu/await_host.cuh"
#include "gpu/kernels.hpp"
#include "gpu/moe_work_list.hpp"

namespace strata::detail::gpu {
namespace {

// Together these keep 256 KiB of loads in flight, which is enough to saturate any PCIe link.
constexpr int blocks = 16;
constexpr int threads = 256;
constexpr int loads_in_flight = 4;

static_assert(offsetof(expert_mailbox, fetches) - offsetof(expert_mailbox, planned) ==
              offsetof(fetch_plan, fetches));
static_assert(offsetof(expert_mailbox, planned) + sizeof(fetch_plan) <= offsetof(expert_mailbox, served));

/// Copies the plan with as many entries as it could have, since reading its count first would cost another
/// PCIe round trip.
STRATA_DEVICE void copy_plan(fetch_plan& to, const void* from, int most_fetches) {
  const std::size_t bytes = offsetof(fetch_plan, fetches) + most_fetches * sizeof(expert_fetch);
  for (unsigned i = threadIdx.x; i * sizeof(uint4) < bytes; i += threads)
    reinterpret_cast<uint4*>(&to)[i] = load_fresh(static_cast<const uint4*>(from) + i);
}

/// Lists the fetched experts for the GPU to run, and unmarks their selections as the CPU's.
STRATA_DEVICE void list_fetched(moe_work_list& work_list, const fetch_plan& plan) {
  for (int index = static_cast<int>(threadIdx.x); index < work_list.missed.count; index += threads) {
    selection_group group = work_list.missed.groups[index];
    for (int i = 0; i < plan.count; ++i) {
      if (plan.fetches[i].expert != group.expert) continue;
      group.weights = plan.fetches[i].slot;
      group.host_rows = plan.fetches[i].host_rows;
    }
    if (!group.weights) continue;
    work_list.present.groups[atomic_add(&work_list.present.count, 1)] = group;
#pragma unroll
    for (int i = 0; i < group_capacity; ++i) {
      if (i < group.count) work_list.on_host[group.selections[i]] = 0;
    }
  }
}

STRATA_DEVICE void copy_experts(const fetch_plan& plan, int units) {
  constexpr int tile_units = threads * loads_in_flight;
  const int tiles = ceil_div(units, tile_units);
  for (int tile = static_cast<int>(blockIdx.x); tile < tiles * plan.count;
       tile += static_cast<int>(gridDim.x)) {
    const auto* source = reinterpret_cast<const uint4*>(plan.fetches[tile / tiles].source);
    if (!source) continue;
    auto* slot = reinterpret_cast<uint4*>(plan.fetches[tile / tiles].slot);
    const int first = tile % tiles * tile_units + static_cast<int>(threadIdx.x);
    uint4 parts[loads_in_flight]{};
#pragma unroll
    for (int i = 0; i < loads_in_flight; ++i) {
      if (first + i * threads < units) parts[i] = load_fresh(source + first + i * threads);
    }
#pragma unroll
    for (int i = 0; i < loads_in_flight; ++i) {
      if (first + i * threads < units) slot[first + i * threads] = parts[i];
    }
  }
}

__global__ void __launch_bounds__(threads) fetch_kernel(routed_layer layer, int selections, int units) {
  STRATA_SHARED(plan, fetch_plan);
  release_dependents();
  await_inputs();
  moe_work_list& work_list = work_list_of(layer);
  const std::uint32_t ticket = *layer.ticket;
  const bool lists = blockIdx.x == gridDim.x - 1;
  if (lists && threadIdx.x == 0) work_list.present.count = 0;
  if (work_list.missed.count == 0) return;
  const std::uint32_t* planned = &layer.mailbox->planned;
  if (!await_host(planned, ticket, *layer.alarm, work_list.planned,
                  [&] { copy_plan(work_list.plan, planned, selections); }))
    return;
  copy_plan(plan, &work_list.plan, selections);
  sync_block();
  if (lists) list_fetched(work_list, plan);
  copy_experts(plan, units);
}

}  // namespace

void run(const stream& on, const window& rows, const fetch_op& op) {
  const auto units = static_cast<int>(op.layer.shape.packed_bytes() / sizeof(uint4));
  const int copiers = min(blocks, ceil_div(units, threads * loads_in_flight));
  launch(on, entry_point<fetch_kernel>, copiers, threads, 0, op.layer, rows.rows * op.layer.shape.top_k,
         units);
}

}  // namespace strata::detail::gpu
