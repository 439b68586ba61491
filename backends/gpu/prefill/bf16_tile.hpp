#pragma once

// The main loop of the BF16 GEMM: a thread block of four warps multiplies a tile of `Height` input rows by a
// band of `Band` weight rows, through a shared-memory pipeline of asynchronous copies.

#include "gpu/prefill/activations.hpp"

namespace strata::detail::gpu::prefill {

inline constexpr int bf16_threads = 4 * warp_size;

/// The warps form a 2 x 2 grid: each takes half of the tile and half of the band. A pipeline stage holds
/// `Slices` slices of 64 bytes of each row. The order of the sums does not depend on the template parameters.
template <int Height, int Band, int Slices, int Stages>
class bf16_tile {
  static constexpr int fragments = Height / 32, octets = Band / 16;
  static constexpr int slice_width = 64, slice_bytes = (Height + Band) * slice_width;
  static constexpr int stage_width = Slices * slice_width, stage_bytes = Slices * slice_bytes;
  /// Per thread and slice. Four threads copy one row's slice.
  static constexpr int copies = (Height + Band) / 32;

 public:
  static constexpr int height = Height, band = Band;
  static constexpr int shared_bytes = Stages * stage_bytes;

  /// A lane holds the results for `own_inputs` input rows by `own_weights` weight rows.
  static constexpr int own_inputs = 2 * fragments, own_weights = 2 * octets;
  STRATA_DEVICE static int input_row(int i) { return warp_row() + 8 * i + lane_index() / 4; }
  STRATA_DEVICE static int weight_row(int j) {
    return warp_column() + j / 2 * 8 + lane_index() % 4 * 2 + j % 2;
  }
  STRATA_DEVICE float result(int i, int j) const { return sums_[i / 2][j / 2][i % 2 * 2 + j % 2]; }

  /// Accumulates the GEMM. `input(row)` and `weights(row)` return the addresses of the tile's and the band's
  /// packed rows, each of which is `bytes` long.
  template <class Input, class Weights>
  STRATA_DEVICE void multiply(Input input, Weights weights, int bytes, precision kept) {
    const int row = threadIdx.x / 4;
    const std::byte* sources[copies];
#pragma unroll
    for (int i = 0; i < copies; ++i)
      sources[i] =
          (i < fragments ? input(row + 32 * i) : weights(row + 32 * (i - fragments))) + threadIdx.x % 4 * 16;

    for (int stage = 0; stage < Stages - 1; ++stage) fetch(sources, stage * stage_width, bytes, stage);
    for (int at = 0, stage = 0, spent = Stages - 1; at < bytes; at += stage_width) {
      await_copies<Stages - 2>();
      sync_block();
      const auto refill = [&] { fetch(sources, at + (Stages - 1) * stage_width, bytes, spent); };
      if (has_bf16_mma) {
        add_on_tensor_cores(stage_at(stage), kept, refill);
      } else {
        refill();
        add_plainly(stage_at(stage), kept);
      }
      spent = stage;
      stage = stage + 1 == Stages ? 0 : stage + 1;
    }
  }

 private:
  STRATA_DEVICE static int warp_row() { return threadIdx.x / warp_size / 2 * (Height / 2); }
  STRATA_DEVICE static int warp_column() { return threadIdx.x / warp_size % 2 * (Band / 2); }
  STRATA_DEVICE static std::byte* stage_at(int stage) {
    return dynamic_shared<std::byte>() + stage * stage_bytes;
  }

  /// The offset of a 16-byte chunk in a slice. An XOR swizzle puts the same chunk of eight consecutive rows
  /// in different banks.
  STRATA_DEVICE static int place(int row, int chunk) {
    return row * slice_width + (chunk ^ (row >> 1 & 3)) * 16;
  }

  /// Starts to copy one stage, from byte `at` of each row. Chunks past the end of the rows are zero-filled.
  STRATA_DEVICE static void fetch(const std::byte* const (&sources)[copies], int at, int bytes, int stage) {
    const int chunk = threadIdx.x % 4;
    std::byte* to = stage_at(stage) + place(threadIdx.x / 4, chunk);
    if (at < bytes) {
#pragma unroll
      for (int i = 0; i < copies * Slices; ++i) {
        const int copy = i / Slices, slice = i % Slices, from = at + slice * slice_width;
        copy_async16(to + slice * slice_bytes + 32 * copy * slice_width, sources[copy] + from,
                     from + 16 * chunk < bytes);
      }
    }
    commit_copies();
  }

  /// The warp's MMA fragments for two 16-byte chunks of each of its rows.
  struct operands {
    std::uint32_t input[fragments][4];
    std::uint32_t weights[octets / 2][4];

    STRATA_DEVICE void load(const std::byte* slice, int chunk) {
      const int lane = lane_index();
      const std::byte* rows = slice + place(warp_row() + lane % 16, chunk + lane / 16);
#pragma unroll
      for (int f = 0; f < fragments; ++f) load_fragments(input[f], rows + 16 * f * slice_width);
      rows = slice + place(Height + warp_column() + lane / 16 * 8 + lane % 8, chunk + lane / 8 % 2);
#pragma unroll
      for (int n = 0; n < octets / 2; ++n) load_fragments(weights[n], rows + 16 * n * slice_width);
    }
  };

  /// At fine precision the two chunks are values and remainders. `Crossed` swaps the weights' chunks, which
  /// yields the cross terms, value times remainder.
  template <bool Crossed>
  STRATA_DEVICE void add(const operands& from) {
#pragma unroll
    for (int n = 0; n < octets; ++n) {
      const std::uint32_t* pair = from.weights[n / 2] + n % 2 * 2;
      const std::uint32_t right[2] = {pair[Crossed ? 1 : 0], pair[Crossed ? 0 : 1]};
#pragma unroll
      for (int f = 0; f < fragments; ++f) mma_bf16(sums_[f][n], from.input[f], right);
    }
  }

  /// Multiplies one stage. It calls `meanwhile` after issuing the first MMAs, so that the two overlap.
  template <class Work>
  STRATA_DEVICE void add_on_tensor_cores(const std::byte* stage, precision kept, Work meanwhile) {
    operands halves[2 * Slices];
#pragma unroll
    for (int h = 0; h < 2 * Slices; ++h) halves[h].load(stage + h / 2 * slice_bytes, h % 2 * 2);
#pragma unroll
    for (int h = 0; h < 2 * Slices; ++h) {
      add<false>(halves[h]);
      if (h == 0) meanwhile();
      if (h % 2 == 1 && kept == precision::fine) {
        add<true>(halves[h - 1]);
        add<true>(halves[h]);
      }
    }
  }

  /// The fallback for GPUs without BF16 MMAs: scalar FMAs, a column at a time from shared memory. That takes
  /// far less code than emulating fragments would.
  STRATA_DEVICE void add_plainly(const std::byte* stage, precision kept) {
#pragma unroll 1
    for (int column = 0; packed_bytes(kept, column) < stage_width; ++column) {
      const int chunk = packed_bytes(kept, column / 8 * 8) / 16;
      const std::byte* slice = stage + chunk / 4 * slice_bytes + column % 8 * sizeof(bfloat16);
      const auto value = [&](int row) {
        const auto part = [&](int i) {
          return to_float(object_at<bfloat16>(slice + place(row, chunk % 4 + i)));
        };
        return kept == precision::fine ? part(0) + part(1) : part(0);
      };
      float inputs[own_inputs];
#pragma unroll
      for (int i = 0; i < own_inputs; ++i) inputs[i] = value(input_row(i));
#pragma unroll
      for (int j = 0; j < own_weights; ++j) {
        const float weight = value(Height + weight_row(j));
#pragma unroll
        for (int i = 0; i < own_inputs; ++i) {
          float& sum = sums_[i / 2][j / 2][i % 2 * 2 + j % 2];
          sum = fmaf(inputs[i], weight, sum);
        }
      }
    }
  }

  float sums_[fragments][octets][4] = {};
};

using large_tile = bf16_tile<128, 128, 1, 3>;

}  // namespace strata::detail::gpu::prefill
