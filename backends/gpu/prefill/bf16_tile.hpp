#pragma once

// The main loop of the BF16 GEMM: a thread block of four warps multiplies a tile of `Height` input rows by a
// band of `Band` weight rows, through a shared-memory pipeline of asynchronous copies.

#include "gpu/matrix/warp_tile.hpp"
#include "gpu/prefill/activations.hpp"

namespace strata::detail::gpu::prefill {

inline constexpr int bf16_threads = 4 * warp_size;

/// The warps form a 2 x 2 grid: each takes half of the tile and half of the band. A pipeline stage holds
/// `Slices` slices of 64 bytes of each row. The order of the sums does not depend on the template parameters.
template <int Height, int Band, int Slices, int Stages>
class bf16_tile {
#ifdef STRATA_MMA
  static constexpr int stages = Stages;
  /// How many steps' operands are loaded at once: a whole stage's.
  static constexpr int ahead = 2 * Slices;
#else
  /// Copies are synchronous, so only other thread blocks hide their latency. Two stages leave room for more.
  static constexpr int stages = 2;
  static constexpr int ahead = 1;
#endif
  /// A warp's share, in tiles of 16 x 16.
  static constexpr int input_tiles = Height / 32, weight_tiles = Band / 32;
  static constexpr int slice_width = 64, slice_bytes = (Height + Band) * slice_width;
  static constexpr int stage_width = Slices * slice_width, stage_bytes = Slices * slice_bytes;
  /// Per thread and slice. Four threads copy one row's slice.
  static constexpr int copies = (Height + Band) / 32;

 public:
  static constexpr int height = Height, band = Band;
  static constexpr int shared_bytes = stages * stage_bytes;

  /// A lane holds the results for `own_inputs` input rows by `own_weights` weight rows. An even j and j + 1
  /// are adjacent weight rows.
  static constexpr int own_inputs = input_tiles * warp_tile::lane_rows,
                       own_weights = weight_tiles * warp_tile::lane_columns;
  STRATA_DEVICE static int input_row(int i) {
    return warp_row() + i / warp_tile::lane_rows * 16 + warp_tile::own_row(i % warp_tile::lane_rows);
  }
  STRATA_DEVICE static int weight_row(int j) { return warp_column() + warp_tile::own_column(j); }
  STRATA_DEVICE float result(int i, int j) const {
    return warp_tile::at(sums_[i / warp_tile::lane_rows], i % warp_tile::lane_rows, j);
  }

  /// Accumulates the GEMM. `input(row)` and `weights(row)` return the addresses of the tile's and the band's
  /// packed rows, each of which is `bytes` long.
  template <class Input, class Weights>
  STRATA_DEVICE void multiply(Input input, Weights weights, int bytes, precision kept) {
    const int row = threadIdx.x / 4;
    const std::byte* sources[copies];
#pragma unroll
    for (int i = 0; i < copies; ++i)
      sources[i] = (i < input_tiles ? input(row + 32 * i) : weights(row + 32 * (i - input_tiles))) +
                   threadIdx.x % 4 * 16;

    for (int stage = 0; stage < stages - 1; ++stage) fetch(sources, stage * stage_width, bytes, stage);
    for (int at = 0, stage = 0, spent = stages - 1; at < bytes; at += stage_width) {
      await_copies<stages - 2>();
      sync_block();
      const auto refill = [&] { fetch(sources, at + (stages - 1) * stage_width, bytes, spent); };
      add_stage(stage_at(stage), kept, refill);
      spent = stage;
      stage = stage + 1 == stages ? 0 : stage + 1;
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
    const auto target = [&](int i) { return to + i % Slices * slice_bytes + i / Slices * 32 * slice_width; };
    const auto offset = [&](int i) { return at + i % Slices * slice_width; };
    if (ahead == 1 && at + stage_width <= bytes) {
      // Synchronous copies overlap each other only if all loads come first.
      std::uint32_t words[copies * Slices][4];
#pragma unroll
      for (int i = 0; i < copies * Slices; ++i) {
        const auto four = object_at<uint4>(sources[i / Slices] + offset(i));
        words[i][0] = four.x, words[i][1] = four.y, words[i][2] = four.z, words[i][3] = four.w;
      }
#pragma unroll
      for (int i = 0; i < copies * Slices; ++i)
        object_at<uint4>(target(i)) = uint4{words[i][0], words[i][1], words[i][2], words[i][3]};
    } else if (at < bytes) {
#pragma unroll
      for (int i = 0; i < copies * Slices; ++i)
        copy_async16(target(i), sources[i / Slices] + offset(i), offset(i) + 16 * chunk < bytes);
    }
    commit_copies();
  }

  /// Multiplies one stage, and calls `refill` on the way.
  template <class Work>
  STRATA_DEVICE void add_stage(const std::byte* stage, precision kept, Work refill) {
    if constexpr (warp_tile::has_matrix_unit) {
      if (has_bf16_mma) return add_on_matrix_unit(stage, kept, refill);
    }
    refill();
    kept == precision::fine ? add_with_fmas<true>(stage) : add_with_fmas<false>(stage);
  }

  /// Takes the stage in steps of two chunks. At fine precision these are values and remainders, and the
  /// crossed matmul adds the terms value times remainder. Asynchronous copies, which `meanwhile` starts,
  /// overlap with the first step's instructions.
  template <class Work>
  STRATA_DEVICE void add_on_matrix_unit(const std::byte* stage, precision kept, Work meanwhile) {
    constexpr int together = ahead > 1 ? 2 : 1;
    if (ahead == 1) meanwhile();
    warp_tile::bf16_operands<input_tiles, weight_tiles> steps[ahead];
#pragma unroll
    for (int step = 0; step < 2 * Slices; ++step) {
#pragma unroll
      for (int s = step; step % ahead == 0 && s < step + ahead; ++s) {
        const auto from = [&](int first) {
          return [=](int tile, int row, int chunk) {
            return stage + s / 2 * slice_bytes + place(first + row, s % 2 * 2 + chunk) +
                   16 * tile * slice_width;
          };
        };
        steps[s % ahead].load(from(warp_row()), from(Height + warp_column()));
      }
      steps[step % ahead].template add_to<false>(sums_);
      if (ahead > 1 && step == 0) meanwhile();
      if ((step + 1) % together != 0 || kept != precision::fine) continue;
#pragma unroll
      for (int s = step + 1 - together; s <= step; ++s) steps[s % ahead].template add_to<true>(sums_);
    }
  }

  /// For GPUs without BF16 matrix instructions: FMAs, four columns at a time.
  template <bool Fine>
  STRATA_DEVICE void add_with_fmas(const std::byte* stage) {
    constexpr int chunks = Fine ? 2 : 1;  // For eight values.
#pragma unroll 1
    for (int quad = 0; quad < stage_width / (8 * chunks); ++quad) {
      const int chunk = quad / 2 * chunks;
      const std::byte* slice = stage + chunk / 4 * slice_bytes + quad % 2 * 8;
      // Rows that are 16 apart have the same swizzle.
      const auto read = [&](int row, int tile, float(&to)[4]) {
#pragma unroll
        for (int part = 0; part < chunks; ++part) {
          const auto words = object_at<uint2>(slice + place(row, chunk % 4 + part) + 16 * tile * slice_width);
          const std::uint32_t bits[4] = {words.x << 16, words.x & 0xFFFF0000U, words.y << 16,
                                         words.y & 0xFFFF0000U};
#pragma unroll
          for (int k = 0; k < 4; ++k)
            to[k] = part == 0 ? bits_as<float>(bits[k]) : to[k] + bits_as<float>(bits[k]);
        }
      };
      using warp_tile::lane_columns, warp_tile::lane_rows;
      // Eight weight rows at a time stay in registers while the input rows pass.
      constexpr int held = own_weights < 8 ? own_weights : 8;
#pragma unroll
      for (int first = 0; first < own_weights; first += held) {
        float weights[held][4];
#pragma unroll
        for (int j = 0; j < held; ++j)
          read(Height + weight_row((first + j) % lane_columns), (first + j) / lane_columns, weights[j]);
#pragma unroll
        for (int i = 0; i < own_inputs; ++i) {
          float inputs[4];
          read(input_row(i % lane_rows), i / lane_rows, inputs);
#pragma unroll
          for (int n = 0; n < 4 * held; ++n) {
            float& sum = warp_tile::at(sums_[i / lane_rows], i % lane_rows, first + n % held);
            sum = fmaf(inputs[n / held], weights[n % held][n / held], sum);
          }
        }
      }
    }
  }

  float sums_[input_tiles][2 * weight_tiles][4] = {};
};

using large_tile = bf16_tile<128, 128, 1, 3>;

}  // namespace strata::detail::gpu::prefill
