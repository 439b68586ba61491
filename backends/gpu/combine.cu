#include "gpu/await_host.cuh"
#include "gpu/kernels.hpp"
#include "gpu/ledger.hpp"
#include "gpu/payment.hpp"
#include "strata/quant/arithmetic.hpp"

namespace strata::detail::gpu {
namespace {

constexpr int threads = 128;

STRATA_DEVICE void add_weighted(float4& sum, float weight, float4 value) {
  sum = {fmaf(weight, value.x, sum.x), fmaf(weight, value.y, sum.y), fmaf(weight, value.z, sum.z),
         fmaf(weight, value.w, sum.w)};
}

/// The pick's row of `host_outputs`, or -1.
template <pass Kind>
STRATA_DEVICE int host_row_of(const routed_layer& layer, int pick) {
  if constexpr (Kind == pass::decode) {
    return ledger_of(layer).owed[pick] && layer.mailbox ? pick : -1;
  } else {
    return layer.host_rows ? layer.host_rows[pick] : -1;
  }
}

STRATA_DEVICE bool await_served(const routed_layer& layer, std::uint32_t ticket) {
  return await_host(&layer.mailbox->served, ticket, *layer.alarm, ledger_of(layer).served, [] {});
}

/// A thread sums four columns of the row blockIdx.x, and each warp's lane r looks after the pick of rank r.
/// The device's outputs are loaded before it is known which of them count, so that all loads are in flight
/// at once.
template <pass Kind>
__global__ void __launch_bounds__(threads) combine_kernel(combine_op op, payment pays) {
  release_dependents();
  await_inputs();
  const routed_layer& layer = op.layer;
  const int picks = layer.shape.picks;
  const int row = static_cast<int>(blockIdx.x);
  const int wanted_column = 4 * static_cast<int>(blockIdx.y * threads + threadIdx.x);
  const int column = min(wanted_column, layer.shape.width - 4);
  const auto at = [&](int index) { return static_cast<std::size_t>(index) * layer.shape.width + column; };

  const int pick = row * picks + min(lane_index(), picks - 1);
  const int expert = layer.picks[pick];
  const float weight = layer.weights[pick];
  const int host_row = host_row_of<Kind>(layer, pick);
  const std::uint32_t ticket = Kind == pass::decode && layer.mailbox ? *layer.ticket : 0;
  const float gate = op.shared ? op.shared_gate[row] : 0;
  const float4 shared = op.shared ? *reinterpret_cast<const float4*>(op.shared + at(row)) : float4{};
  if (Kind == pass::prompt) pays.streams = 0;
  const owing_columns residual(pays, Kind == pass::decode ? row : 0, layer.shape.width, column);
  float4 outputs[max_picks]{};
#pragma unroll
  for (int rank = 0; rank < max_picks; ++rank) {
    if (rank < picks)
      outputs[rank] = *reinterpret_cast<const float4*>(layer.outputs + at(row * picks + rank));
  }

  const std::uint32_t counted = ballot(lane_index() < picks && expert >= 0);
  const std::uint32_t on_host = ballot(host_row >= 0) & counted;
  if (on_host && (Kind == pass::prompt || await_served(layer, ticket))) {
#pragma unroll
    for (int rank = 0; rank < max_picks; ++rank) {
      const int from = Kind == pass::prompt ? shuffle(host_row, rank) : row * picks + rank;
      if ((on_host >> rank & 1) == 0) continue;
      outputs[rank] =
          bits_as<float4>(load_fresh(reinterpret_cast<const uint4*>(layer.host_outputs + at(from))));
    }
  }

  float4 sum{};
#pragma unroll
  for (int rank = 0; rank < max_picks; ++rank) {
    const float of_rank = shuffle(weight, rank);
    if (counted >> rank & 1) add_weighted(sum, of_rank, outputs[rank]);
  }
  if (op.shared) add_weighted(sum, sigmoid(gate), shared);
  if (wanted_column != column) return;
  *reinterpret_cast<float4*>(op.out + at(row)) = sum;
  residual.pay(sum);
}

}  // namespace

void combine(const stream& on, const window& rows, const combine_op& op, const payment& pays) {
  const auto kernel = rows.kind == pass::decode ? combine_kernel<pass::decode> : combine_kernel<pass::prompt>;
  launch(on, kernel, dim3(rows.rows, ceil_div(op.layer.shape.width, 4 * threads)), threads, 0, op, pays);
}

}  // namespace strata::detail::gpu
