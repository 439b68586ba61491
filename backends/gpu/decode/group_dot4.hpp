#pragma once

// The inner step of the quantised GEMV (see group.hpp), with four-byte dot products, for GPUs without
// NVIDIA's MMAs. Lanes r and r + 16 each take one half of the group in weight row r. A lane unpacks its 128
// weights once, and then goes through the inputs that the batch has, which it reads from shared memory.

#include "gpu/decode/gemv_plan.hpp"
#include "gpu/decode/group.hpp"

#ifndef STRATA_MMA

namespace strata::detail::gpu::decode {

template <class Trait, int Batch>
class group_gemv {
 public:
  STRATA_DEVICE group_gemv(int lane, activation_group* room, int inputs)
      : lane_(lane), room_(room), inputs_(inputs) {
#pragma unroll
    for (int t = 0; t < 4; ++t) octets_at_[t] = kept(int{sizeof(uint4)} * (8 * half() + octet_at(t)));
  }

  STRATA_DEVICE int first_row() const { return lane_ % 16; }

  STRATA_DEVICE static int first_input() { return 0; }

  STRATA_DEVICE void load(const activation_group* groups, int index) {
    constexpr int chunks = sizeof(activation_group) / sizeof(uint4);
    int indices[Batch];
#pragma unroll
    for (int n = 0; n < Batch; ++n) indices[n] = shuffle(index, n);
    sync_warp();
    if (lane_ >= chunks) return;
#pragma unroll
    for (int n = 0; n < Batch; ++n)
      reinterpret_cast<uint4*>(room_ + n)[lane_] = reinterpret_cast<const uint4*>(groups + indices[n])[lane_];
  }

  /// The block must have synchronised since `load`.
  template <class Put>
  STRATA_DEVICE void multiply(const stored_group& from, Put put) const {
    const unpacked weights = unpack(from);
    const auto take_input = [&](int n) {
      const float sum = multiply(weights, room_[n]);
      if (half() == 1) put(0, n, sum);
    };
    take_input(0);  // Outside the loop, its loads overlap the unpacking.
#pragma unroll 1
    for (int n = 1; n < inputs_; ++n) take_input(n);
  }

 private:
  using octets = octets_of<Trait>;
  static constexpr int pieces = group_pieces / 2, block_pieces = Trait::weights / piece_weights;
  /// Whether a row's two lanes share one block. If not, each has `blocks` of its own.
  static constexpr bool shares_block = block_pieces > pieces;
  static constexpr int blocks = shares_block ? 1 : pieces / block_pieces;
  /// Whether a piece's first two octets have one scale, and its last two another.
  static constexpr bool splits_by_octet = Trait::has_split_scales && octets::order == code_order::adjacent;

  struct unpacked {
    uint2 codes[pieces][4];
    piece factors[pieces];
    std::uint32_t four_minimums;
    float scales[blocks], min_scales[blocks];
  };

  STRATA_DEVICE int half() const { return lane_ / 16; }
  /// Each eight lanes go through a piece's octets in their own order, which avoids bank conflicts.
  STRATA_DEVICE int octet_at(int t) const { return t ^ lane_ / 8; }
  STRATA_DEVICE int first_block() const { return shares_block ? 0 : half() * blocks; }

  STRATA_DEVICE unpacked unpack(const stored_group& from) const {
    unpacked to;
#pragma unroll
    for (int i = 0; i < pieces; ++i) {
      const auto& stored = block_of<Trait>(from, 0, first_block() + i / block_pieces);
      const int index = shares_block ? half() * pieces + i : i % block_pieces;
#pragma unroll
      for (int t = 0; t < 4; ++t) to.codes[i][t] = octets::octet(stored, index, octet_at(t), from.codebook);
      const piece factors = to.factors[i] = scales_of<Trait>(stored, index, from.codebook);
      if (splits_by_octet && octet_at(0) >= 2) {
        to.factors[i].scales[0] = factors.scales[1];
        to.factors[i].scales[1] = factors.scales[0];
      }
    }
    if constexpr (octets::packs_minimums)
      to.four_minimums = octets::four_minimums(block_of<Trait>(from, 0, 0), half());
#pragma unroll
    for (int b = 0; b < blocks; ++b) {
      // What lies past the end of a short group may be anything. With scales of zero it changes no sum.
      const auto& stored = block_of<Trait>(from, 0, first_block() + b);
      const float scale = Trait::scale(stored), min_scale = Trait::min_scale(stored);
      const bool inside = shares_block || (first_block() + b) * Trait::weights < from.weights;
      to.scales[b] = inside ? scale : 0;
      to.min_scales[b] = inside ? min_scale : 0;
    }
    return to;
  }

  /// Returns the group's sum in the second of the row's lanes.
  STRATA_DEVICE float multiply(const unpacked& weights, const activation_group& input) const {
    // A format without sub-scales needs one dot product for each block, and others one for each sub-scale.
    constexpr int terms = Trait::has_sub_scales ? pieces : blocks;
    int dots[terms][2] = {};
#pragma unroll
    for (int i = 0; i < pieces; i += 2) {
#pragma unroll
      for (int t = 0; t < 4; ++t) {
        const auto* pair = reinterpret_cast<const std::byte*>(input.octets[i / 2]);
        const uint4 words = *reinterpret_cast<const uint4*>(pair + octets_at_[t]);
        add_octet(dots[i * terms / pieces], t, weights.codes[i][t], {words.x, words.y});
        add_octet(dots[(i + 1) * terms / pieces], t, weights.codes[i + 1][t], {words.z, words.w});
      }
    }

    std::int32_t input_sums[terms] = {};
    if constexpr (Trait::has_minimums || octets::bias != 0)
      load_words(input_sums, input.sums + half() * terms);
    block_sums<Trait> totals[blocks];
#pragma unroll
    for (int i = 0; i < terms; ++i) {
      if constexpr (Trait::has_sub_scales) {
        totals[i / block_pieces].add_piece(weights.factors[i], dots[i][0], dots[i][1], input_sums[i]);
      } else {
        totals[i].set(dots[i][0], input_sums[i]);
      }
    }
    if constexpr (octets::packs_minimums) totals[0].add_minimums(weights.four_minimums, input_sums);

    float input_scales[blocks];
    load_words(input_scales, input.scales + first_block());
    const auto added_to = [&](float sum) {
#pragma unroll
      for (int b = 0; b < blocks; ++b)
        sum = totals[b].added_to(sum, weights.scales[b], weights.min_scales[b], input_scales[b]);
      return sum;
    };
    if constexpr (shares_block) {
      totals[0].total += shuffle_xor(totals[0].total, 16);
      if constexpr (Trait::has_minimums) totals[0].minimums += shuffle_xor(totals[0].minimums, 16);
      return added_to(0);
    } else {
      // The blocks must be added in order, so the second lane goes on from the first lane's sum.
      return added_to(shuffle_xor(added_to(0), 16));
    }
  }

  STRATA_DEVICE static void add_octet(int (&dots)[2], int t, uint2 codes, uint2 input) {
    const int low = splits_by_octet ? t / 2 : 0, high = splits_by_octet ? t / 2 : Trait::has_split_scales;
    dots[low] = dot4(codes.x, input.x, dots[low]);
    dots[high] = dot4(codes.y, input.y, dots[high]);
  }

  int lane_;
  activation_group* room_;
  int inputs_;
  int octets_at_[4];  ///< The offset of each of the lane's first octets in an `activation_group`.
};

}  // namespace strata::detail::gpu::decode

#endif
