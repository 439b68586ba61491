#pragma once

// Activations quantised to int8 for the decode GEMV, laid out as MMA fragments. One MMA consumes one piece
// (32 codes). Each lane of a quad (four adjacent lanes) supplies an octet of it: eight codes in two words.

#include "device.hpp"
#include "strata/quant/arithmetic.hpp"
#include "strata/quant/piece.hpp"

namespace strata::detail::gpu::decode {

inline constexpr int group_pieces = group_weights / piece_weights;

/// Which of a piece's 32 codes make up the octet of lane t of a quad. A dot product allows any order, so the
/// activations are stored in the order in which the weight format is cheapest to unpack.
enum class code_order : int {
  adjacent,     ///< Codes 8t to 8t + 7.
  halves,       ///< Codes 4t to 4t + 3 of each 16-code half of the piece.
  interleaved,  ///< The same codes as `halves`, but alternating between the two halves.
  /// Two pieces share codes 16t to 16t + 15; their k-th word has every fourth code from the k-th.
  transposed,
};

inline constexpr int digit_base = 64;

/// How activations must be quantised and laid out to be multiplied by one weight format.
struct scheme {
  int block_weights;
  code_order order;
  int sum_factor;   ///< Multiplies each stored sum of codes. 0 means that the format needs no sums.
  bool split_sums;  ///< Each half of a piece has its own 16-bit sum.
  /// Each four pieces' sums are two words of bytes, their low and their high digits in base `digit_base`, at
  /// the start of those pieces' entries.
  bool digit_sums;
};

/// One group of 256 quantised activations, padded with zeros past the end of the row. The groups of a row are
/// consecutive in memory.
struct alignas(16) activation_group {
  uint2 octets[group_pieces / 2][4][2];  ///< Indexed by pair of pieces, lane of the quad, and piece.
  std::int32_t sums[group_pieces];       ///< Sum of the codes of each piece (of each pair, if transposed).
  float scales[group_pieces];            ///< One scale for each quantisation block.
};

/// The offsets within a group of the two runs of four values that this lane quantises. Each quad of the warp
/// covers one piece.
STRATA_DEVICE int2 runs_to_round(const scheme& kind) {
  const bool apart = kind.order == code_order::halves || kind.order == code_order::interleaved;
  const int first = lane_index() / 4 * piece_weights + lane_index() % 4 * (apart ? 4 : 8);
  return {first, first + (apart ? 16 : 4)};
}

STRATA_DEVICE float largest_of(const float4& v) {
  return fmaxf(fmaxf(fabsf(v.x), fabsf(v.y)), fmaxf(fabsf(v.z), fabsf(v.w)));
}

STRATA_DEVICE std::uint32_t rounded(const float4& values, activation_step step) {
  const auto code = [&](float value) { return static_cast<std::uint32_t>(quantise_activation(value, step)); };
  return byte_perm(byte_perm(code(values.x), code(values.y), 0x40),
                   byte_perm(code(values.z), code(values.w), 0x40), 0x5410);
}

STRATA_DEVICE void store_octet(activation_group& to, code_order order, std::uint32_t low,
                               std::uint32_t high) {
  const int lane = lane_index();
  if (order == code_order::transposed) {
    // This lane holds eight of the 16 codes to transpose, and the adjacent lane holds the other eight.
    const bool second = lane % 2 != 0;
    const std::uint32_t kept = byte_perm(low, high, second ? 0x7362 : 0x5140);
    const std::uint32_t given = shuffle_xor(byte_perm(low, high, second ? 0x5140 : 0x7362), 1);
    to.octets[lane / 8][lane / 2 % 4][lane % 2] = {byte_perm(kept, given, second ? 0x1054 : 0x5410),
                                                   byte_perm(kept, given, second ? 0x3276 : 0x7632)};
  } else {
    const bool turns = order == code_order::interleaved;
    to.octets[lane / 8][lane % 4][lane / 4 % 2] = {byte_perm(low, high, turns ? 0x5140 : 0x3210),
                                                   byte_perm(low, high, turns ? 0x7362 : 0x7654)};
  }
}

/// Quantises one group with a whole warp. Each lane passes the two runs of values at its `runs_to_round`.
STRATA_DEVICE void round_group(activation_group& to, const scheme& kind, const float4& first,
                               const float4& second) {
  const int lane = lane_index(), block_lanes = kind.block_weights / 8;
  float largest = fmaxf(largest_of(first), largest_of(second));
#pragma unroll
  for (int apart = 1; apart < warp_size; apart *= 2)
    if (apart < 4 || apart < block_lanes) largest = fmaxf(largest, shuffle_xor(largest, apart));
  const activation_step step = step_for(largest);
  if ((lane & (block_lanes - 1)) == 0) to.scales[lane >> lowest_bit(block_lanes)] = step.scale;

  const std::uint32_t low = rounded(first, step), high = rounded(second, step);
  store_octet(to, kind.order, low, high);
  if (kind.sum_factor == 0) return;
  int sum =
      dot4(low, formats::each_byte, dot4(high, formats::each_byte, 0) * (kind.split_sums ? 0x10000 : 1));
  sum += shuffle_xor(sum, 1);
  sum += shuffle_xor(sum, 2);
  if (kind.digit_sums) {
    auto* digits = reinterpret_cast<std::int8_t*>(to.sums + lane / 16 * 4) + lane / 4 % 4;
    const int low_digit = sum & (digit_base - 1);
    if (lane % 4 < 2)
      digits[lane % 4 * 4] =
          static_cast<std::int8_t>(lane % 4 == 0 ? low_digit : (sum - low_digit) / digit_base);
    return;
  }
  const bool pairs = kind.order == code_order::transposed;
  if (pairs) sum += shuffle_xor(sum, 4);
  if (lane % (pairs ? 8 : 4) == 0) to.sums[pairs ? lane / 8 : lane / 4] = sum * kind.sum_factor;
}

}  // namespace strata::detail::gpu::decode
