#pragma once

// The main loop of the bfloat16 products: a tile of input rows times 128 weight rows, on four warps.

#include "gpu/prompt/activations.hpp"

namespace strata::detail::gpu::prompt {

inline constexpr int bf16_threads = 4 * warp_size;
inline constexpr int bf16_band = 128;

/// A warp takes `Fragments` times 16 of the input rows, and half of the band. The order of a sum is the same
/// for every value of `Fragments`.
template <int Fragments>
class bf16_tile {
 public:
  static constexpr int height = 32 * Fragments;
  static constexpr int step_bytes = 64;  ///< Of each row, in one stage.
  static constexpr int stage_bytes = (height + bf16_band) * step_bytes;
  static constexpr int stages = Fragments == 1 ? 6 : 4;
  static constexpr int shared_bytes = stages * stage_bytes;

  /// sums[f][n][i] belongs to input row `input_row(f, i / 2)` and to weight row `weight_row(n) + i % 2`.
  float sums[Fragments][8][4] = {};

  STRATA_DEVICE static int input_row(int f, int half) {
    return warp_row() + 16 * f + 8 * half + lane_index() / 4;
  }
  STRATA_DEVICE static int weight_row(int n) { return warp_column() + 8 * n + lane_index() % 4 * 2; }

  /// `input(i)` and `weights(j)` give the addresses of the tile's rows, which have `bytes` bytes.
  template <class Input, class Weights>
  STRATA_DEVICE void multiply(Input input, Weights weights, int bytes, precision kept) {
    const int chunk = threadIdx.x % 4, row = threadIdx.x / 4;
    const std::byte* sources[Fragments + 4];
#pragma unroll
    for (int i = 0; i < Fragments + 4; ++i)
      sources[i] = (i < Fragments ? input(row + 32 * i) : weights(row + 32 * (i - Fragments))) + 16 * chunk;

    std::byte* shared = dynamic_shared<std::byte>();
    const auto fetch = [&](int at, int stage) {
      if (at < bytes) {
        std::byte* to = shared + stage * stage_bytes + place(row, chunk);
#pragma unroll
        for (int i = 0; i < Fragments + 4; ++i)
          copy_async16(to + 32 * i * step_bytes, sources[i] + at, at + 16 * chunk < bytes);
      }
      commit_copies();
    };
    for (int stage = 0; stage < stages - 1; ++stage) fetch(stage * step_bytes, stage);
    for (int at = 0, stage = 0, free = stages - 1; at < bytes; at += step_bytes) {
      await_copies<stages - 2>();
      sync_block();
      operands first, second;
      first.load(shared + stage * stage_bytes, 0);
      second.load(shared + stage * stage_bytes, 2);
      add<false>(first);
      fetch(at + (stages - 1) * step_bytes, free);
      add<false>(second);
      if (kept == precision::fine) add<true>(first), add<true>(second);
      free = stage;
      stage = stage + 1 == stages ? 0 : stage + 1;
    }
  }

 private:
  STRATA_DEVICE static int warp_row() { return threadIdx.x / warp_size / 2 * (height / 2); }
  STRATA_DEVICE static int warp_column() { return threadIdx.x / warp_size % 2 * (bf16_band / 2); }

  /// Shuffles a row's four chunks so that eight rows' worth of one chunk lie in different banks.
  STRATA_DEVICE static int place(int row, int chunk) {
    return row * step_bytes + (chunk ^ (row >> 1 & 3)) * 16;
  }

  /// Two chunks of the warp's rows.
  struct operands {
    std::uint32_t input[Fragments][4];
    std::uint32_t weights[4][4];

    STRATA_DEVICE void load(const std::byte* stage, int chunk) {
      const int lane = lane_index();
      const std::byte* rows = stage + place(warp_row() + lane % 16, chunk + lane / 16);
#pragma unroll
      for (int f = 0; f < Fragments; ++f) load_fragments(input[f], rows + 16 * f * step_bytes);
      rows = stage + place(height + warp_column() + lane / 16 * 8 + lane % 8, chunk + lane / 8 % 2);
#pragma unroll
      for (int n = 0; n < 4; ++n) load_fragments(weights[n], rows + 16 * n * step_bytes);
    }
  };

  /// At fine precision the two chunks are values and remainders, and crossing them gives the mixed terms.
  template <bool Crossed>
  STRATA_DEVICE void add(const operands& from) {
#pragma unroll
    for (int n = 0; n < 8; ++n) {
      const std::uint32_t* pair = from.weights[n / 2] + n % 2 * 2;
      const std::uint32_t right[2] = {pair[Crossed ? 1 : 0], pair[Crossed ? 0 : 1]};
#pragma unroll
      for (int f = 0; f < Fragments; ++f) mma_bf16(sums[f][n], from.input[f], right);
    }
  }
};

using tall_tile = bf16_tile<4>;
using short_tile = bf16_tile<1>;

/// Whether tall tiles would leave most of the device idle.
inline bool prefers_short_tiles(const stream& on, int rows, int blocks_per_tile) {
  return ceil_div(rows, tall_tile::height) * blocks_per_tile < on.multiprocessors * 3 / 4;
}

}  // namespace strata::detail::gpu::prompt
