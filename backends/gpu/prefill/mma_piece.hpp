#pragma once

// One piece (32 columns) of a warp's 32 weight rows, as the A fragments of two m16n8k32 MMAs, and the form in
// which such pieces are kept in memory.
//
// A warp is eight quads of four lanes. Quad q holds the weight rows from 4q to 4q + 3. Its lane t holds words
// t and t + 4 of those rows, and gets their sums for input rows 2t and 2t + 1 of every eight.

#include "gpu/prefill/weight_group.hpp"

#ifdef STRATA_MMA

namespace strata::detail::gpu::prefill {

inline constexpr int warp_fragments = 2, quad_rows = 2 * warp_fragments;

/// A sum below 2^22 that starts from `small_sum_start` is accumulated in the mantissa of a float. That
/// replaces an int-to-float conversion with a subtraction, on the GPUs on which the conversion is slow.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 860
inline constexpr int small_sum_start = 0;
#else
inline constexpr int small_sum_start = 0x4B400000;  // The bits of `rounding_shift`.
#endif

STRATA_DEVICE float small_sum_value(int sum) {
  return small_sum_start == 0 ? static_cast<float>(sum) : bits_as<float>(sum) - rounding_shift;
}

template <class Format>
struct mma_piece {
  std::uint32_t codes[warp_fragments][4];
  typename Format::block_sum sub_scales[2][quad_rows];
};

/// What a block's I of quant/arithmetic.hpp is multiplied by, and what its M comes from.
template <class Format>
struct mma_block {
  block_scales<Format, quad_rows> scales;
  std::uint32_t minimums[warp_fragments][4];  ///< As the A fragments of an fp16 MMA.
};

/// I of quant/arithmetic.hpp, for one block of the warp's weight rows and eight input rows.
template <class Format>
class mma_sums {
  using group = weight_group<Format>;
  using block_sum = typename Format::block_sum;
  static constexpr bool is_float = std::is_same_v<block_sum, float>;
  static constexpr bool is_small = group::blocks > 1 && !is_float;

 public:
  STRATA_DEVICE mma_sums() {
#pragma unroll
    for (int i = 0; i < 4 * warp_fragments; ++i) sums_[i / 4][i % 4] = is_small ? small_sum_start : 0;
  }

  /// `input` is the two words of the piece's B fragment.
  STRATA_DEVICE void add(const mma_piece<Format>& weights, const std::uint32_t* input) {
#pragma unroll
    for (int f = 0; f < warp_fragments; ++f) {
      if constexpr (group::spans == 0) {
        mma_s8(sums_[f], weights.codes[f], {input[0], input[1]});
      } else {
#pragma unroll
        for (int span = 0; span < group::spans; ++span) add_span(weights, f, span, input);
      }
    }
  }

  /// Adds block b to the group's sums for the lane's two input rows. `notes` is in shared memory, and is the
  /// first of those of the eight rows. `own` are those of the lane's rows, or a copy.
  STRATA_DEVICE void finish(float (*sums)[quad_rows], int b, const mma_block<Format>& block,
                            const std::byte* notes, const typename group::notes* const (&own)[2]) const {
#pragma unroll
    for (int f = 0; f < warp_fragments; ++f) {
      float minimums[4] = {};
      if constexpr (group::scales_minimums) {
        // All terms and partial sums are integers below 2^21, so an MMA of fp16 operands is exact.
        const std::uint32_t* halves = group::notes_at(notes, lane_index() / 4).sums + lane_index() % 4;
        mma_f16(minimums, block.minimums[f], {halves[0], halves[4]});
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int r = 2 * f + i / 2;
        const float products = is_small ? small_sum_value(sums_[f][i]) : static_cast<float>(sums_[f][i]);
        block.scales.add(sums[i % 2][r], r, b, products, minimums[i], *own[i % 2]);
      }
    }
  }

 private:
  STRATA_DEVICE void add_span(const mma_piece<Format>& weights, int f, int span, const std::uint32_t* input) {
    constexpr int start = is_float ? small_sum_start : 0;
    int dots[4] = {start, start, start, start};
    if constexpr (group::spans == 1) {
      mma_s8(dots, weights.codes[f], {input[0], input[1]});
    } else {
      const std::uint32_t left[2] = {weights.codes[f][2 * span], weights.codes[f][2 * span + 1]};
      const std::uint32_t right[1] = {input[span]};
      mma_s8(dots, left, right);
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const block_sum scale = weights.sub_scales[span][2 * f + i / 2];
      if constexpr (is_float) {
        sums_[f][i] = fmaf(small_sum_value(dots[i]), scale, sums_[f][i]);
      } else {
        sums_[f][i] += dots[i] * scale;
      }
    }
  }

  block_sum sums_[warp_fragments][4];
};

/// The layout of an image: one group of a warp's weight rows, unpacked. It is a copy of the registers, four
/// at a time, with what a quad's lanes share stored once. Each piece is followed by the block that it ends.
template <class Format>
struct weight_image {
  using group = weight_group<Format>;

  static constexpr int lane_part = warp_size * sizeof(uint4), quad_part = lane_part / 4;
  static constexpr int piece_bytes = warp_fragments * lane_part + group::spans * quad_part;
  static constexpr int block_bytes =
      (1 + Format::has_minimums) * quad_part + group::scales_minimums * warp_fragments * lane_part;

  STRATA_HOST_DEVICE static constexpr int offset_of(int p) {
    return p * piece_bytes + p / group::block_pieces * block_bytes;
  }
  static constexpr int bytes = group_pieces * piece_bytes + group::blocks * block_bytes;

  /// Calls `visit(four registers, their address)` for piece p, and for `block` if that ends with the piece.
  template <class Byte, class Piece, class Block, class Visit>
  STRATA_DEVICE static void for_each_part(Byte* image, int p, Piece& piece, Block& block, Visit visit) {
    Byte *own = image + lane_index() * sizeof(uint4), *shared = image + lane_index() / 4 * sizeof(uint4);
    int at = offset_of(p);
    const auto of_lane = [&](auto& part) { visit(part, own + at), at += lane_part; };
    const auto of_quad = [&](auto& part) { visit(part, shared + at), at += quad_part; };
    of_lane(piece.codes[0]), of_lane(piece.codes[1]);
    if constexpr (group::spans > 0) of_quad(piece.sub_scales[0]);
    if constexpr (group::spans > 1) of_quad(piece.sub_scales[1]);
    if ((p + 1) % group::block_pieces != 0) return;
    of_quad(block.scales.scales);
    if constexpr (Format::has_minimums) of_quad(block.scales.min_scales);
    if constexpr (group::scales_minimums) of_lane(block.minimums[0]), of_lane(block.minimums[1]);
  }
};

}  // namespace strata::detail::gpu::prefill

#endif
