#include "gpu/router.cuh"
#include "strata/routing/lossy.hpp"

namespace strata::detail::gpu {
namespace {

constexpr int rows_in_block = 4;

template <int PerLane>
__global__ void __launch_bounds__(rows_in_block* warp_size)
    route_prefill_kernel(routed_layer layer, int rows) {
  STRATA_SHARED(scratch, router_scratch<PerLane * warp_size>[rows_in_block]);
  release_dependents();
  await_inputs();
  const int row = static_cast<int>(blockIdx.x * rows_in_block + threadIdx.y);
  if (row >= rows) return;
  row_router<PerLane> router(layer, row);
  const routing::exact policy;
  const int expert = router.select(
      layer_routing<routing::exact>{policy, layer.moe_layer}, [](int /*expert*/) { return false; },
      scratch[threadIdx.y]);
  const float weight = router.weigh(expert, layer.score_biases);
  if (!router.has_selection()) return;
  layer.selections[row * layer.shape.top_k + lane_index()] = expert;
  layer.weights[row * layer.shape.top_k + lane_index()] = weight;
}

}  // namespace

void route_prefill(const stream& on, int rows, const routed_layer& layer) {
  const auto kernel = layer.shape.count <= usual_experts_per_lane * warp_size
                          ? entry_point<route_prefill_kernel<usual_experts_per_lane>>
                          : entry_point<route_prefill_kernel<most_experts_per_lane>>;
  launch(on, kernel, ceil_div(rows, rows_in_block), dim3(warp_size, rows_in_block), 0, layer, rows);
}

template void route(const stream&, const window&, const routed_layer&, const routing::exact&);
template void route(const stream&, const window&, const routed_layer&, const routing::tunable&);

}  // namespace strata::detail::gpu
