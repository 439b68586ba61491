#include "gpu/await_host.cuh"
#include "gpu/kernels.hpp"
#include "gpu/moe_work_list.hpp"
#include "gpu/residual_add.hpp"
#include "strata/quant/arithmetic.hpp"

namespace strata::detail::gpu {
namespace {

constexpr int threads = 128;

STRATA_DEVICE void add_weighted(float4& sum, float weight, float4 value) {
  sum = {fmaf(weight, value.x, sum.x), fmaf(weight, value.y, sum.y), fmaf(weight, value.z, sum.z),
         fmaf(weight, value.w, sum.w)};
}

/// Returns the selection's row of `host_outputs`, or -1 if the GPU ran its expert.
template <pass Kind>
STRATA_DEVICE int host_row_of(const routed_layer& layer, int selection) {
  if constexpr (Kind == pass::decode) {
    return work_list_of(layer).on_host[selection] && layer.mailbox ? selection : -1;
  } else {
    return layer.host_rows ? layer.host_rows[selection] : -1;
  }
}

STRATA_DEVICE bool await_served(const routed_layer& layer, std::uint32_t ticket) {
  return await_host(&layer.mailbox->served, ticket, *layer.alarm, work_list_of(layer).served, [] {});
}

/// Each thread sums four columns of token blockIdx.x, and lane r of each warp loads the expert and weight of
/// rank r. The GPU's outputs are loaded for every rank, before it is known which were skipped or run on the
/// CPU, so that all the loads are in flight at once. `Adjusts` is for experts with biases or scales.
template <pass Kind, bool Adjusts>
__global__ void __launch_bounds__(threads) combine_kernel(combine_op op, fused_add residual_add) {
  release_dependents();
  await_inputs();
  const routed_layer& layer = op.layer;
  const int selections = layer.shape.top_k;
  const int row = static_cast<int>(blockIdx.x);
  const int wanted_column = 4 * static_cast<int>(blockIdx.y * threads + threadIdx.x);
  const int column = min(wanted_column, layer.shape.width - 4);
  const auto at = [&](int index) { return static_cast<std::size_t>(index) * layer.shape.width + column; };

  const int selection = row * selections + min(lane_index(), selections - 1);
  const int expert = layer.selections[selection];
  float weight = layer.weights[selection];
  if (Adjusts && op.expert_scales) weight *= op.expert_scales[max(expert, 0)];
  if (Adjusts) weight *= op.routed_scale;
  const int host_row = host_row_of<Kind>(layer, selection);
  const std::uint32_t ticket = Kind == pass::decode && layer.mailbox ? *layer.ticket : 0;
  const bool gated = !Adjusts || op.shared_gate;
  const float gate = op.shared && gated ? op.shared_gate[row] : 0;
  const float4 shared = op.shared ? *reinterpret_cast<const float4*>(op.shared + at(row)) : float4{};
  if (Kind == pass::prefill) residual_add.streams = 0;
  const residual_columns residual(residual_add, Kind == pass::decode ? row : 0, layer.shape.width, column);
  float4 outputs[max_top_k]{};
#pragma unroll
  for (int rank = 0; rank < max_top_k; ++rank) {
    if (rank < selections)
      outputs[rank] = *reinterpret_cast<const float4*>(layer.outputs + at(row * selections + rank));
  }

  const std::uint32_t counted = ballot(lane_index() < selections && expert >= 0);
  // The biases are summed first, while the host may still be running its experts.
  float4 sum{};
  for (int rank = 0; Adjusts && op.down_biases && rank < selections; ++rank) {
    const float4 bias = *reinterpret_cast<const float4*>(op.down_biases + at(max(shuffle(expert, rank), 0)));
    const float of_rank = shuffle(weight, rank);
    if (counted >> rank & 1) add_weighted(sum, of_rank, bias);
  }

  const std::uint32_t on_host = ballot(host_row >= 0) & counted;
  if (on_host && (Kind == pass::prefill || await_served(layer, ticket))) {
#pragma unroll
    for (int rank = 0; rank < max_top_k; ++rank) {
      const int from = Kind == pass::prefill ? shuffle(host_row, rank) : row * selections + rank;
      if ((on_host >> rank & 1) == 0) continue;
      outputs[rank] =
          bits_as<float4>(load_fresh(reinterpret_cast<const uint4*>(layer.host_outputs + at(from))));
    }
  }

#pragma unroll
  for (int rank = 0; rank < max_top_k; ++rank) {
    const float of_rank = shuffle(weight, rank);
    if (counted >> rank & 1) add_weighted(sum, of_rank, outputs[rank]);
  }
  if (op.shared) add_weighted(sum, gated ? sigmoid(gate) : 1, shared);
  if (wanted_column != column) return;
  *reinterpret_cast<float4*>(op.out + at(row)) = sum;
  residual.add_pending(sum);
}

}  // namespace

void combine(const stream& on, const window& rows, const combine_op& op, const fused_add& residual_add) {
  const bool adjusts =
      op.down_biases || op.expert_scales || op.routed_scale != 1 || (op.shared && !op.shared_gate);
  const auto in_decode = adjusts ? entry_point<combine_kernel<pass::decode, true>>
                                 : entry_point<combine_kernel<pass::decode, false>>;
  const auto in_prefill = adjusts ? entry_point<combine_kernel<pass::prefill, true>>
                                  : entry_point<combine_kernel<pass::prefill, false>>;
  const auto kernel = rows.kind == pass::decode ? in_decode : in_prefill;
  launch(on, kernel, dim3(rows.rows, ceil_div(op.layer.shape.width, 4 * threads)), threads, 0, op,
         residual_add);
}

}  // namespace strata::detail::gpu
