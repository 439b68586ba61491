#pragma once

// A slice of a dense float matrix. The block's threads share each row's columns, four at a time.

#include "gpu/decode/floats.hpp"
#include "gpu/decode/plan.hpp"

namespace strata::detail::gpu::decode {

inline constexpr int float_batch_rows = 4;
inline constexpr int float_tile_sums = float_tile_rows * float_batch_rows;

/// Two sets of each warp's sums take turns.
inline constexpr int float_shared_bytes = 2 * product_warps * float_tile_sums * sizeof(float);

template <class Element>
using four_weights = std::conditional_t<sizeof(Element) == 4, float4, uint2>;

template <class Element>
STRATA_DEVICE float4 widened(const four_weights<Element>& weights) {
  if constexpr (sizeof(Element) == 4) {
    return weights;
  } else {
    return widened<Element>(weights.x, weights.y);
  }
}

/// Leaves the warp's sums in `totals`, input by input. Rows and inputs beyond the last repeat it.
template <class Element, int Inputs>
STRATA_DEVICE void multiply_float_tile(const std::byte* tile, int rows, const float* input, int inputs,
                                       int columns, float* totals) {
  // As many loads are in flight as the registers hold.
  constexpr int depth = sizeof(Element) == 4 ? 1 : Inputs == 1 ? 3 : 2;
  const int fours = columns / 4, threads = product_threads;
  float sums[Inputs * float_tile_rows] = {};
#pragma unroll 1
  for (int first = threadIdx.x; first < fours; first += depth * threads) {
    four_weights<Element> weights[depth][float_tile_rows];
    float4 values[depth][Inputs];
#pragma unroll
    for (int step = 0; step < depth; ++step) {
      const int at = min(first + step * threads, fours - 1);
#pragma unroll
      for (int row = 0; row < float_tile_rows; ++row)
        weights[step][row] =
            reinterpret_cast<const four_weights<Element>*>(tile)[min(row, rows - 1) * fours + at];
#pragma unroll
      for (int i = 0; i < Inputs; ++i) {
        const float4* from = reinterpret_cast<const float4*>(input) + min(i, inputs - 1) * fours + at;
        values[step][i] = first + step * threads < fours ? *from : float4{};
      }
    }
#pragma unroll
    for (int step = 0; step < depth; ++step) {
#pragma unroll
      for (int row = 0; row < float_tile_rows; ++row) {
        const float4 four = widened<Element>(weights[step][row]);
#pragma unroll
        for (int i = 0; i < Inputs; ++i) {
          float& sum = sums[i * float_tile_rows + row];
          sum = add_products(four, values[step][i], sum);
        }
      }
    }
  }
  store_warp_sums(sums, totals);
}

template <class Element>
STRATA_DEVICE void multiply_float_slice(const product_plan& plan, const product& matrix, const slice& part) {
  const int columns = plan.list.columns, warps = product_warps, thread = threadIdx.x;
  const int tile_bytes = float_tile_rows * matrix.row_bytes, total_bytes = part.count * matrix.row_bytes;
  prefetch_bytes(plan, part.weights, 0, min(plan.prefetch_bytes + tile_bytes, total_bytes));
  await_inputs();

  int turn = 0;
  for (int first = 0; first < part.count; first += float_tile_rows) {
    const int rows = min(float_tile_rows, part.count - first), offset = first * matrix.row_bytes;
    const int asked = offset + tile_bytes + plan.prefetch_bytes;
    prefetch_bytes(plan, part.weights, asked, min(asked + tile_bytes, total_bytes));
    for (int done = 0; done < part.inputs; done += float_batch_rows, turn ^= 1) {
      const int inputs = min(float_batch_rows, part.inputs - done), first_input = part.first_input + done;
      const float* input = plan.list.input + first_input * columns;
      float* totals = dynamic_shared<float>() + turn * warps * float_tile_sums;
      float* own = totals + thread / warp_size * float_tile_sums;
      if (inputs == 1) {
        multiply_float_tile<Element, 1>(part.weights + offset, rows, input, inputs, columns, own);
      } else {
        multiply_float_tile<Element, float_batch_rows>(part.weights + offset, rows, input, inputs, columns,
                                                       own);
      }
      sync_block();
      const int i = thread / float_tile_rows, row = thread % float_tile_rows;
      if (i >= inputs || row >= rows) continue;
      float sum = 0;
      for (int warp = 0; warp < warps; ++warp) sum += totals[warp * float_tile_sums + thread];
      matrix.out[static_cast<std::size_t>(first_input + i) * matrix.rows + part.first + first + row] = sum;
    }
  }
}

}  // namespace strata::detail::gpu::decode
