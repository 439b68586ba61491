#pragma once

// Activations rounded to int8, laid out as the tensor cores take them. A product takes one piece at a time,
// of which each lane of a quad supplies an octet: eight codes in two words.

#include "device.hpp"
#include "strata/quant/arithmetic.hpp"
#include "strata/quant/piece.hpp"

namespace strata::detail::gpu::decode {

inline constexpr int group_pieces = group_weights / piece_weights;

/// The most rows of a window that a block multiplies at a time: one for each lane of a quad.
inline constexpr int batch_capacity = 4;

/// Which codes make up lane t's octet. Activations take whichever order is cheapest for the weights.
enum class code_order : int {
  adjacent,     ///< 8t to 8t + 7.
  halves,       ///< 4t to 4t + 3 of each half of the piece.
  interleaved,  ///< The same, but the halves take turns.
  transposed,   ///< Two pieces share 16t to 16t + 15, and their k-th word has every fourth from the k-th on.
};

/// What a format asks of its activations.
struct scheme {
  int block_weights;
  code_order order;
  int sum_factor;   ///< What a piece's sum is multiplied by. With 0, no sums are needed.
  bool split_sums;  ///< Each half has a sum, in 16 bits.
};

/// 256 activations. Those beyond the end of a row are zero.
struct alignas(16) activation_group {
  uint2 octets[group_pieces / 2][4][2];  ///< By pair of pieces, lane and piece.
  std::int32_t sums[group_pieces];       ///< One for each piece or, in the transposed order, each pair.
  float scales[group_pieces];            ///< One for each block.
  std::uint32_t stagger[4];              ///< Starts consecutive groups in different banks.
};

STRATA_DEVICE float largest_of(const float4& v) {
  return fmaxf(fmaxf(fabsf(v.x), fabsf(v.y)), fmaxf(fabsf(v.z), fabsf(v.w)));
}

STRATA_DEVICE std::uint32_t rounded(const float4& values, activation_step step) {
  const auto code = [&](float value) { return static_cast<std::uint32_t>(quantise_activation(value, step)); };
  return byte_perm(byte_perm(code(values.x), code(values.y), 0x40),
                   byte_perm(code(values.z), code(values.w), 0x40), 0x5410);
}

/// Combines each of four values over a quad, and gives lane t the result for the t-th.
template <class T, class Combine>
STRATA_DEVICE T combine_over_quad(const T (&values)[batch_capacity], Combine combine) {
  const auto trade = [&](T low, T high, int apart) {
    const bool upper = (lane_index() & apart) != 0;
    return combine(upper ? high : low, shuffle_xor(upper ? low : high, apart));
  };
  const T even = trade(values[0], values[2], 2), odd = trade(values[1], values[3], 2);
  return trade(even, odd, 1);
}

/// A warp rounds the same group of several rows together. Each quad takes a piece.
class group_rounder {
 public:
  STRATA_DEVICE group_rounder(const scheme& kind, int rows) : kind_(kind), rows_(rows) {}

  /// `row_at(r)` is where row r's group starts. Only its first `count` values exist.
  template <class RowAt>
  STRATA_DEVICE void load(RowAt row_at, int count) {
    const bool apart = kind_.order == code_order::halves || kind_.order == code_order::interleaved;
    const int first = lane_index() / 4 * 8 + lane_index() % 4 * (apart ? 1 : 2);
#pragma unroll
    for (int r = 0; r < batch_capacity; ++r) {
      const float4* from = reinterpret_cast<const float4*>(row_at(r)) + first;
      const bool inside = r < rows_ && 4 * first < count;
      values_[r][0] = inside ? from[0] : float4{};
      values_[r][1] = inside ? from[apart ? 4 : 1] : float4{};
    }
  }

  /// Writes one group for each row.
  STRATA_DEVICE void store(activation_group* to) const {
    const int lane = lane_index(), own_row = lane % 4, block_lanes = kind_.block_weights / 8;
    const activation_step step = step_for(largest(block_lanes));
    if (own_row < rows_ && (lane & (block_lanes - 1)) < 4)
      to[own_row].scales[lane >> lowest_bit(block_lanes)] = step.scale;

    int sums[batch_capacity] = {};
#pragma unroll
    for (int r = 0; r < batch_capacity; ++r) {
      if (r >= rows_) break;
      const activation_step own{0, shuffle(step.inverse, lane - own_row + r)};
      const std::uint32_t low = rounded(values_[r][0], own), high = rounded(values_[r][1], own);
      sums[r] =
          dot4(low, formats::each_byte, dot4(high, formats::each_byte, 0) * (kind_.split_sums ? 0x10000 : 1));
      store_octet(to[r], low, high);
    }
    if (kind_.sum_factor == 0) return;
    int sum = combine_over_quad(sums, [](int a, int b) { return a + b; }) * kind_.sum_factor;
    const bool pairs = kind_.order == code_order::transposed;
    if (pairs) sum += shuffle_xor(sum, 4);
    if (own_row < rows_ && !(pairs && lane / 4 % 2 != 0)) to[own_row].sums[pairs ? lane / 8 : lane / 4] = sum;
  }

 private:
  /// The greatest magnitude of the lane's block, in the row that has the lane's place in its quad.
  STRATA_DEVICE float largest(int block_lanes) const {
    float own[batch_capacity];
#pragma unroll
    for (int r = 0; r < batch_capacity; ++r)
      own[r] = fmaxf(largest_of(values_[r][0]), largest_of(values_[r][1]));
    float result = combine_over_quad(own, [](float a, float b) { return fmaxf(a, b); });
#pragma unroll
    for (int apart = 4; apart < warp_size; apart *= 2)
      if (apart < block_lanes) result = fmaxf(result, shuffle_xor(result, apart));
    return result;
  }

  STRATA_DEVICE void store_octet(activation_group& to, std::uint32_t low, std::uint32_t high) const {
    const int lane = lane_index();
    if (kind_.order == code_order::transposed) {
      // A lane has half of the 16 codes, and its neighbour the rest.
      const bool second = lane % 2 != 0;
      const std::uint32_t kept = byte_perm(low, high, second ? 0x7362 : 0x5140);
      const std::uint32_t given = shuffle_xor(byte_perm(low, high, second ? 0x5140 : 0x7362), 1);
      to.octets[lane / 8][lane / 2 % 4][lane % 2] = {byte_perm(kept, given, second ? 0x1054 : 0x5410),
                                                     byte_perm(kept, given, second ? 0x3276 : 0x7632)};
    } else {
      const bool turns = kind_.order == code_order::interleaved;
      to.octets[lane / 8][lane % 4][lane / 4 % 2] = {byte_perm(low, high, turns ? 0x5140 : 0x3210),
                                                     byte_perm(low, high, turns ? 0x7362 : 0x7654)};
    }
  }

  scheme kind_;
  int rows_;
  float4 values_[batch_capacity][2];
};

}  // namespace strata::detail::gpu::decode
