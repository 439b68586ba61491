// The vision tower's GEMM: prefill's BF16 main loop, with the bias and the activation fused into its end.

#include "gpu/mixers/rows.hpp"
#include "gpu/prefill/bf16_tile.hpp"
#include "gpu/vision/tower.hpp"

namespace strata::detail::gpu::vision {
namespace {

using tile = prefill::large_tile;

struct gemm {
  linear_layer layer;
  int rows;
  const bfloat16* input;
  epilogue how;
  void* out;
};

/// Writes the results at `index` and `index + 1` of the output.
template <epilogue How>
STRATA_DEVICE void write_pair(void* out, std::size_t index, float first, float second) {
  if constexpr (How == epilogue::add || How == epilogue::store) {
    float* to = static_cast<float*>(out) + index;
    const float2 before = How == epilogue::add ? load_as<float2>(to) : float2{0, 0};
    store_as(to, float2{before.x + first, before.y + second});
  } else {
    std::uint16_t* to = static_cast<std::uint16_t*>(out) + index;
    if constexpr (How == epilogue::store_half) {
      store_as(to, pack_f16x2(first, second));
    } else if constexpr (How == epilogue::tanh_gelu) {
      store_as(to,
               pack_bf16x2(first * fast_sigmoid(gelu_gate(first)), second * fast_sigmoid(gelu_gate(second))));
    } else {
      store_as(to, pack_bf16x2(exact_gelu(first), exact_gelu(second)));
    }
  }
}

template <epilogue How>
STRATA_DEVICE void write_results(const tile& sums, const gemm& job) {
  const int width = job.layer.weights.rows;
#pragma unroll
  for (int j = 0; j < tile::own_weights; j += 2) {
    const int column = blockIdx.x * tile::band + tile::weight_row(j);
    if (column >= width) continue;
    const auto bias = load_as<float2>(job.layer.bias + column);
#pragma unroll
    for (int i = 0; i < tile::own_inputs; ++i) {
      const int row = blockIdx.y * tile::height + tile::input_row(i);
      if (row < job.rows)
        write_pair<How>(job.out, static_cast<std::size_t>(row) * width + column, sums.result(i, j) + bias.x,
                        sums.result(i, j + 1) + bias.y);
    }
  }
}

/// Thread block (x, y) takes band x of the weight rows, and tile y of the input rows.
__global__ void __launch_bounds__(prefill::bf16_threads, 2) tower_gemm(const __grid_constant__ gemm job) {
  release_dependents();
  await_inputs();
  const matrix& weights = job.layer.weights;
  const int first_row = blockIdx.y * tile::height, band = blockIdx.x * tile::band;
  const int bytes = packed_bytes(prefill::precision::coarse, weights.columns);
  const auto* input = reinterpret_cast<const std::byte*>(job.input);
  tile sums;
  sums.multiply(
      [&](int i) { return row_at(input, min(first_row + i, job.rows - 1), bytes); },
      [&](int j) -> const std::byte* { return row_at(weights.data, min(band + j, weights.rows - 1), bytes); },
      bytes, prefill::precision::coarse);
  switch (job.how) {
    case epilogue::add:
      return write_results<epilogue::add>(sums, job);
    case epilogue::store:
      return write_results<epilogue::store>(sums, job);
    case epilogue::store_half:
      return write_results<epilogue::store_half>(sums, job);
    case epilogue::tanh_gelu:
      return write_results<epilogue::tanh_gelu>(sums, job);
    case epilogue::erf_gelu:
      return write_results<epilogue::erf_gelu>(sums, job);
  }
}

}  // namespace

void project(const stream& on, const linear_layer& layer, int rows, const bfloat16* input, epilogue how,
             void* out) {
  launch(on, entry_point<tower_gemm>,
         dim3(ceil_div(layer.weights.rows, tile::band), ceil_div(rows, tile::height)), prefill::bf16_threads,
         tile::shared_bytes, gemm{layer, rows, input, how, out});
}

}  // namespace strata::detail::gpu::vision
