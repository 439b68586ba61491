#pragma once

// Activations rounded to int8, laid out for a thread that multiplies one group of weights by them.

#include "device.hpp"
#include "strata/quant/arithmetic.hpp"
#include "strata/quant/piece.hpp"

namespace strata::detail::gpu::decode {

inline constexpr int group_pieces = group_weights / piece_weights;
inline constexpr int group_words = group_weights / 4;

/// The order of a piece's codes. Activations take whichever is cheapest for the weights.
enum class code_order : int {
  plain,
  transposed,   ///< Each 16 as a square of 4 by 4.
  interleaved,  ///< 0, 16, 1, 17, ...
};

/// What a format asks of its activations.
struct scheme {
  int block_weights;
  code_order order;
  int sum_factor;  ///< What a piece's sum is multiplied by. With 0, no sums are needed.
  bool split_sums;

  bool operator==(const scheme&) const = default;
};

/// 256 activations. Those beyond the end of a row are zero.
struct alignas(16) activation_group {
  std::uint32_t codes[group_words];
  std::int32_t sums[group_pieces];  ///< Of a piece's codes or, if they are split, 16 bits for each half.
  float scales[group_pieces];       ///< One for each block.
  std::uint32_t stagger[4];         ///< Starts consecutive groups in different banks.
};

/// So many lanes round a group together.
inline constexpr int rounding_lanes = 16;

STRATA_DEVICE float4 gated(const float4& gate, const float4& up) {
  return {swiglu(gate.x, up.x), swiglu(gate.y, up.y), swiglu(gate.z, up.z), swiglu(gate.w, up.w)};
}

STRATA_DEVICE std::uint32_t rounded_word(const float4& values, activation_step step) {
  const auto code = [&](float value) { return static_cast<std::uint32_t>(quantise_activation(value, step)); };
  return byte_perm(byte_perm(code(values.x), code(values.y), 0x40),
                   byte_perm(code(values.z), code(values.w), 0x40), 0x5410);
}

/// Each lane adds up the 16 codes at its place.
STRATA_DEVICE void store_sums(activation_group& to, const scheme& kind, bool wanted) {
  const int lane = lane_index() % rounding_lanes;
  sync_warp();
  const uint4 codes = wanted ? reinterpret_cast<const uint4*>(to.codes)[lane] : uint4{};
  constexpr std::uint32_t ones = formats::each_byte;
  const int own = dot4(codes.x, ones, dot4(codes.y, ones, 0)) + dot4(codes.z, ones, dot4(codes.w, ones, 0));
  const int next = shuffle_xor(own, 1);
  if (wanted && lane % 2 == 0)
    to.sums[lane / 2] = kind.split_sums ? (own & 0xFFFF) + next * 0x10000 : (own + next) * kind.sum_factor;
}

/// One lane's 16 values of a group. They lie in one block, whose lanes take its words in turn.
struct lane_share {
  float4 values[4];

  STRATA_DEVICE static int word_of(int i, const scheme& kind) {
    const int lane = lane_index() % rounding_lanes, block_lanes = kind.block_weights / 16;
    const int place = lane & (block_lanes - 1);
    return (lane - place) * 4 + place + i * block_lanes;
  }

  /// Only the first `count` of the group's values exist.
  STRATA_DEVICE void load(const float* group, int count, const scheme& kind) {
    const bool inside = 4 * word_of(0, kind) < count;
#pragma unroll
    for (int i = 0; i < 4; ++i)
      values[i] = inside ? reinterpret_cast<const float4*>(group)[word_of(i, kind)] : float4{};
  }

  /// A whole warp calls this, and each half of it names a group.
  STRATA_DEVICE void round_into(activation_group& to, const scheme& kind, bool wanted) const {
    const int lane = lane_index() % rounding_lanes, block_lanes = kind.block_weights / 16;
    float largest = 0;
#pragma unroll
    for (const float4& four : values)
      largest =
          fmaxf(largest, fmaxf(fmaxf(fabsf(four.x), fabsf(four.y)), fmaxf(fabsf(four.z), fabsf(four.w))));
#pragma unroll
    for (int apart = 1; apart < rounding_lanes; apart *= 2)
      largest = fmaxf(largest, shuffle_xor(largest, apart & (block_lanes - 1)));
    const activation_step step = step_for(largest);
    if (wanted) {
      if ((lane & (block_lanes - 1)) == 0) to.scales[lane >> lowest_bit(block_lanes)] = step.scale;
      store_codes(to, step, kind);
    }
    if (kind.sum_factor != 0) store_sums(to, kind, wanted);
  }

  STRATA_DEVICE void store_codes(activation_group& to, activation_step step, const scheme& kind) const {
    auto* const bytes = reinterpret_cast<std::uint8_t*>(to.codes);
    const auto scatter = [&](const float4& four, int first, int stride) {
      bytes[first] = quantise_activation(four.x, step);
      bytes[first + stride] = quantise_activation(four.y, step);
      bytes[first + 2 * stride] = quantise_activation(four.z, step);
      bytes[first + 3 * stride] = quantise_activation(four.w, step);
    };
    const auto each_word = [&](auto store) {
#pragma unroll
      for (int i = 0; i < 4; ++i) store(values[i], static_cast<unsigned>(word_of(i, kind)));
    };
    if (kind.order == code_order::plain) {
      each_word([&](const float4& four, unsigned word) { to.codes[word] = rounded_word(four, step); });
    } else if (kind.order == code_order::transposed) {
      each_word([&](const float4& four, unsigned word) { scatter(four, word / 4 * 16 + word % 4, 4); });
    } else {
      each_word([&](const float4& four, unsigned word) {
        scatter(four, word / 8 * 32 + word % 4 * 8 + word / 4 % 2, 2);
      });
    }
  }
};

}  // namespace strata::detail::gpu::decode
