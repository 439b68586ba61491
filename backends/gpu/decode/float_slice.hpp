#pragma once

// A slice of a dense float matrix. Each half of the block takes half of a tile's rows, and its threads share
// their columns, four at a time.

#include "gpu/decode/floats.hpp"
#include "gpu/decode/plan.hpp"

namespace strata::detail::gpu::decode {

inline constexpr int team_rows = float_tile_rows / 2;
inline constexpr int team_warps = product_warps / 2;
inline constexpr int team_threads = team_warps * warp_size;
inline constexpr int team_sums = team_rows * batch_capacity;

/// Two sets of each warp's sums take turns.
inline constexpr int float_shared_bytes = 2 * product_warps * team_sums * sizeof(float);

/// The block asks the L2 cache for the bytes from `first` up to `last`.
STRATA_DEVICE void prefetch_bytes(const std::byte* from, int first, int last) {
  constexpr int line = 128;
#pragma unroll 1
  for (int at = first + static_cast<int>(threadIdx.x) * line; at < last; at += product_threads * line)
    prefetch_l2(from + at);
}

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

/// Leaves the warp's sums in `totals`, input by input.
template <class Element, int Inputs>
STRATA_DEVICE void multiply_float_tile(const std::byte* tile, int rows, const float* input, int inputs,
                                       int columns, float* totals) {
  // As many loads are in flight as the registers hold.
  constexpr int depth = sizeof(Element) == 2 && Inputs == 1 ? 3 : 1;
  const int fours = columns / 4, threads = team_threads;
  float sums[Inputs * team_rows] = {};
#pragma unroll 1
  for (int first = threadIdx.x % threads; first < fours; first += depth * threads) {
    four_weights<Element> weights[depth][team_rows];
    float4 values[depth][Inputs];
#pragma unroll
    for (int step = 0; step < depth; ++step) {
      const int at = first + step * threads;
      const auto* weight = reinterpret_cast<const four_weights<Element>*>(tile) + at;
#pragma unroll
      for (int row = 0; row < team_rows; ++row, weight += fours)
        weights[step][row] = row < rows && at < fours ? *weight : four_weights<Element>{};
      const auto* value = reinterpret_cast<const float4*>(input) + at;
#pragma unroll
      for (int i = 0; i < Inputs; ++i, value += fours)
        values[step][i] = i < inputs && at < fours ? *value : float4{};
    }
#pragma unroll
    for (int step = 0; step < depth; ++step) {
#pragma unroll
      for (int row = 0; row < team_rows; ++row) {
        const float4 four = widened<Element>(weights[step][row]);
#pragma unroll
        for (int i = 0; i < Inputs; ++i) {
          float& sum = sums[i * team_rows + row];
          sum = add_products(four, values[step][i], sum);
        }
      }
    }
  }
  store_warp_sums(sums, totals);
}

template <class Element>
STRATA_DEVICE void multiply_float_slice(const product_list& list, const product& matrix, const slice& part) {
  const int team = threadIdx.x / team_threads, member = threadIdx.x % team_threads;
  const int tile_bytes = float_tile_rows * matrix.row_bytes, total_bytes = part.count * matrix.row_bytes;
  const float* input = list.input + part.first_input * list.columns;
  prefetch_bytes(part.weights, 0, min(tile_bytes, total_bytes));
  await_inputs();

  for (int tile = 0, turn = 0; tile < part.count; tile += float_tile_rows, turn ^= 1) {
    const int next = tile * matrix.row_bytes + tile_bytes;
    prefetch_bytes(part.weights, next, min(next + tile_bytes, total_bytes));
    const int first = tile + team * team_rows, rows = part.count - first;
    const std::byte* weights = part.weights + first * matrix.row_bytes;
    float* totals = dynamic_shared<float>() + (2 * turn + team) * team_warps * team_sums;
    float* own = totals + member / warp_size * team_sums;
    if (part.inputs == 1) {
      multiply_float_tile<Element, 1>(weights, rows, input, 1, list.columns, own);
    } else {
      multiply_float_tile<Element, batch_capacity>(weights, rows, input, part.inputs, list.columns, own);
    }
    sync_block();
    if (member / team_rows >= part.inputs || member % team_rows >= rows) continue;
    float sum = 0;
#pragma unroll
    for (int warp = 0; warp < team_warps; ++warp) sum += totals[warp * team_sums + member];
    const std::size_t out_row = part.first_input + member / team_rows;
    matrix.out[out_row * matrix.rows + part.first + first + member % team_rows] = sum;
  }
}

}  // namespace strata::detail::gpu::decode
