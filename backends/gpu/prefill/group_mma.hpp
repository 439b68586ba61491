#pragma once

// The integer GEMM's inner step (see weight_group.hpp) on NVIDIA's tensor cores, in the layout of
// mma_piece.hpp.

#include "gpu/prefill/mma_piece.hpp"

#ifdef STRATA_MMA

namespace strata::detail::gpu::prefill {

template <class Format>
class mma_weights {
  using group = weight_group<Format>;

  static constexpr int traded_pieces = 4, traded_piece_bytes = 16 * piece_weights;
  static constexpr int registers =
      4 * (group_pieces * (warp_fragments + group::spans) + group::blocks * (1 + Format::has_minimums) +
           warp_fragments * group::scales_minimums);

 public:
  static constexpr int warp_rows = 16 * warp_fragments, lane_rows = quad_rows, lane_inputs = 4;
  /// A taller tile would leave too few registers for the MMAs of a step to overlap.
  static constexpr int capacity = registers <= 80 ? max_tile_height : registers <= 100 ? 80 : 64;
  static constexpr int trade_bytes = group::has_adjacent_words ? traded_pieces * traded_piece_bytes : 0;
  static constexpr bool unrolls_steps = true;

  STRATA_DEVICE static int first_row() { return lane_index() / 4 * lane_rows; }
  STRATA_DEVICE static int row_lane() { return lane_index() % 4; }
  STRATA_DEVICE static int input_of(int i) { return i / 2 * 8 + row_lane() * 2 + i % 2; }

  STRATA_DEVICE void unpack(const stored_group<Format, lane_rows>& from) {
    const int t = row_lane();
#pragma unroll
    for (int r = 0; r < lane_rows; ++r) {
#pragma unroll
      for (int b = 0; b < group::blocks; ++b) blocks_[b].scales.read(from, r, b);
#pragma unroll
      for (int p = 0; p < group_pieces; ++p) {
        const uint2 octet = group::octet(from.rows[r], p, t, from.codebook);
        pieces_[p].codes[r / 2][r % 2] = octet.x;
        pieces_[p].codes[r / 2][r % 2 + 2] = octet.y;
        if constexpr (group::spans > 0) pieces_[p].sub_scales[0][r] = group::sub_scale(from.rows[r], p, 0);
        if constexpr (group::spans > 1) pieces_[p].sub_scales[1][r] = group::sub_scale(from.rows[r], p, 1);
      }
      if constexpr (group::scales_minimums) {
        blocks_[0].minimums[r / 2][r % 2] = minimum_halves(*from.rows[r], t);
        blocks_[0].minimums[r / 2][r % 2 + 2] = minimum_halves(*from.rows[r], t + 4);
      }
      if (group::has_adjacent_words && r % 2 == 1) trade_words(r / 2, from.trade);
    }
  }

  /// Writes a `weight_image`.
  STRATA_DEVICE void save(std::byte* image) const {
#pragma unroll
    for (int p = 0; p < group_pieces; ++p) {
      weight_image<Format>::for_each_part(image, p, pieces_[p], blocks_[p / group::block_pieces],
                                          [](const auto& part, std::byte* to) {
                                            uint4 four;
                                            memcpy(&four, part, sizeof four);
                                            object_at<uint4>(to) = four;
                                          });
    }
  }

  /// The first step always takes the whole group, since nvcc would otherwise unpack its second half again in
  /// each step. It skips its last eight rows if they are empty, except in blocks of 64, where the branch
  /// costs more than it saves.
  STRATA_DEVICE void multiply(float (&sums)[lane_inputs][lane_rows], const input_step& step) const {
    constexpr int half = ceil_div(group::blocks, 2);
    if (step.is_first && Format::weights != 64) {
      multiply_blocks<0, group::blocks>(sums, step, 0);
      if (step.count > 8) multiply_blocks<0, group::blocks>(sums + 2, step, 8);
      return;
    }
    multiply_blocks<0, half>(sums, step, 0);
    multiply_blocks<0, half>(sums + 2, step, 8);
    if constexpr (half < group::blocks) {
      if (step.is_short && !step.is_first) return;
      multiply_blocks<half, group::blocks>(sums, step, 0);
      multiply_blocks<half, group::blocks>(sums + 2, step, 8);
    }
  }

 private:
  /// The minimums of a piece's halves, as fp16.
  STRATA_DEVICE static std::uint32_t minimum_halves(const typename Format::block& from, int index) {
    const piece whole = Format::unpack(from, index);
    return pack_f16x2(static_cast<float>(whole.minimums[0]), static_cast<float>(whole.minimums[1]));
  }

  /// Exchanges a fragment's codes through shared memory, from words 2t and 2t + 1 to words t and t + 4. The
  /// last four quads store a piece's halves the other way round, which avoids bank conflicts.
  STRATA_DEVICE void trade_words(int f, std::byte* room) {
    const int lane = lane_index();
    const auto half_at = [&](int quad, int half) {
      return room + quad * piece_weights + (half ^ quad / 4) * 16;
    };
    std::byte* own = half_at(lane / 4, lane / 2 % 2) + lane % 2 * 8;
    const std::byte* listed = half_at(lane % 8, lane / 16) + lane / 8 % 2 * traded_piece_bytes / 2;
#pragma unroll
    for (int first = 0; first < group_pieces; first += traded_pieces) {
#pragma unroll
      for (int i = 0; i < 2 * traded_pieces; ++i) {
        const auto& words = pieces_[first + i / 2].codes[f];
        object_at<uint2>(own + i * traded_piece_bytes / 2) = {words[i % 2], words[i % 2 + 2]};
      }
      sync_warp();
#pragma unroll
      for (int p = 0; p < traded_pieces; ++p)
        load_fragments(pieces_[first + p].codes[f], listed + p * traded_piece_bytes);
      sync_warp();
    }
  }

  /// Multiplies the blocks from `First` to before `End` by the eight input rows from `row` on.
  template <int First, int End>
  STRATA_DEVICE void multiply_blocks(float (*sums)[lane_rows], const input_step& step, int row) const {
    const int lane = lane_index();
    std::uint32_t input[group_pieces / 2][4];
#pragma unroll
    for (int p = First * group::block_pieces; p < End * group::block_pieces; p += 2)
      load_fragments(input[p / 2],
                     step.codes + row * input_stride + chunk_offset(lane % 8, 2 * p + lane / 8));
    const std::byte* notes = step.notes + row * group::notes_stride;
    const typename group::notes own[2] = {group::notes_at(notes, input_of(0)),
                                          group::notes_at(notes, input_of(1))};
#pragma unroll
    for (int b = First; b < End; ++b) {
      mma_sums<Format> products;
#pragma unroll
      for (int p = b * group::block_pieces; p < (b + 1) * group::block_pieces; ++p)
        products.add(pieces_[p], input[p / 2] + p % 2 * 2);
      products.finish(sums, b, blocks_[b], notes, {&own[0], &own[1]});
    }
  }

  mma_piece<Format> pieces_[group_pieces];
  mma_block<Format> blocks_[group::blocks];
};

}  // namespace strata::detail::gpu::prefill

#endif
