#pragma once

// A warp's product of one group of 16 rows of weights with a batch of inputs, on the tensor cores.
//
// Quad g supplies the weights of the rows g and g + 8, and input r stands in the columns 2r and 2r + 1. So
// lane t of the quad gets those rows' sums for input t, and applies their scales once.

#include "gpu/decode/grid_octets.hpp"

namespace strata::detail::gpu::decode {

template <class Trait>
constexpr scheme scheme_of() {
  return {Trait::weights, octets_of<Trait>::order, Trait::has_minimums ? 1 : -octets_of<Trait>::bias,
          Trait::has_minimums && Trait::has_split_scales};
}

/// One lane's view of shared memory.
struct group_operands {
  const std::byte* rows[2];          ///< The group, in the quad's two rows.
  const activation_group* supplied;  ///< The input of the quad's column.
  const activation_group* own;       ///< The input of the lane's results.
  const void* codebook;
  int weights;  ///< So many of the group's are part of the row.
};

/// Reads eight words, four at a time.
template <class Word>
STRATA_DEVICE void load_eight(Word (&to)[8], const Word (&from)[8]) {
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const uint4 four = reinterpret_cast<const uint4*>(from)[i];
    memcpy(to + 4 * i, &four, sizeof four);
  }
}

template <class Trait>
class group_product {
 public:
  STRATA_DEVICE explicit group_product(const group_operands& from) : from_(from) {
    load_eight(input_sums_, from.own->sums);
    load_eight(input_scales_, from.own->scales);
  }

  /// The `g` of quant/arithmetic.hpp, for the lane's two rows.
  STRATA_DEVICE float2 result() const {
    float sums[2] = {};
#pragma unroll
    for (int b = 0; b < group_pieces / block_pieces; ++b) {
      int totals[2] = {}, minimums[2] = {};
      add_block(totals, minimums, b);
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const float scale = input_scales_[b];
        float sum = fmaf(static_cast<float>(totals[i] >> octets::surplus_bits),
                         Trait::scale(block(i, b)) * scale, sums[i]);
        if constexpr (Trait::has_minimums)
          sum = fmaf(-static_cast<float>(minimums[i]), Trait::min_scale(block(i, b)) * scale, sum);
        if (b == 0 || b * Trait::weights < from_.weights) sums[i] = sum;
      }
    }
    return {sums[0], sums[1]};
  }

 private:
  using octets = octets_of<Trait>;
  static constexpr int block_pieces = Trait::weights / piece_weights;

  STRATA_DEVICE const typename Trait::block& block(int row, int b) const {
    return reinterpret_cast<const typename Trait::block*>(from_.rows[row])[b];
  }

  /// The compiler leaves out the work for the piece's codes, which are not used.
  STRATA_DEVICE piece scales_of(int row, int b, int index) const {
    const auto& from = block(row, b);
    piece result =
        unpack_with<Trait>(from, index, static_cast<const typename Trait::codebook_entry*>(from_.codebook));
    if constexpr (requires { octets::sub_scale(from, 0, 0); }) {
      for (int half = 0; half < 2; ++half) result.scales[half] = octets::sub_scale(from, index, half);
    }
    return result;
  }

  /// Adds a piece's products to sums[2 * row]. If its scales are split, the second half's go to the next.
  STRATA_DEVICE void multiply_piece(int (&sums)[4], int b, int index) const {
    const int t = lane_index() % 4, p = b * block_pieces + index;
    const uint2 upper = octets::octet(block(0, b), index, t, from_.codebook);
    const uint2 lower = octets::octet(block(1, b), index, t, from_.codebook);
    const uint4 pair = *reinterpret_cast<const uint4*>(from_.supplied->octets[p / 2][t]);
    uint2 input = p % 2 == 0 ? uint2{pair.x, pair.y} : uint2{pair.z, pair.w};
    if constexpr (Trait::has_split_scales && octets::order == code_order::halves) {
      int second[4] = {};
      mma_s8(sums, {upper.x, lower.x}, {input.x});
      mma_s8(second, {upper.y, lower.y}, {input.y});
      sums[1] = second[0];
      sums[3] = second[2];
    } else {
      // Each half is in two lanes, and gets one of the input's two columns.
      if (Trait::has_split_scales && t / 2 != lane_index() / 4 % 2) input = {};
      mma_s8(sums, {upper.x, lower.x, upper.y, lower.y}, {input.x, input.y});
    }
  }

  STRATA_DEVICE void add_block(int (&totals)[2], int (&minimums)[2], int b) const {
    if constexpr (Trait::has_sub_scales) {
#pragma unroll
      for (int index = 0; index < block_pieces; ++index) {
        int sums[4] = {};
        multiply_piece(sums, b, index);
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          const piece factors = scales_of(i, b, index);
          totals[i] += factors.scales[0] * sums[2 * i];
          if constexpr (Trait::has_split_scales) totals[i] += factors.scales[1] * sums[2 * i + 1];
          if constexpr (Trait::has_minimums) minimums[i] += minimums_of(factors, input_sums_[index]);
        }
      }
    } else {
      int sums[4] = {};
#pragma unroll
      for (int index = 0; index < block_pieces; ++index) multiply_piece(sums, b, index);
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        totals[i] = sums[2 * i] + (octets::bias != 0 ? input_sums_[b] : 0);
        minimums[i] = input_sums_[b];
      }
    }
  }

  STRATA_DEVICE static int minimums_of(const piece& factors, std::int32_t sums) {
    if constexpr (!Trait::has_split_scales) return factors.minimums[0] * sums;
    return factors.minimums[0] * static_cast<std::int16_t>(sums) +
           factors.minimums[1] * ((sums + 0x8000) >> 16);
  }

  const group_operands& from_;
  std::int32_t input_sums_[group_pieces];
  float input_scales_[group_pieces];
};

}  // namespace strata::detail::gpu::decode
