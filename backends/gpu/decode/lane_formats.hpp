#pragma once

// Products in which one lane multiplies a whole group of a row, and all lanes of a warp share the input.
// A format's policy has:
//
//   lane_rows                            how many rows a lane takes at once
//   column_multiple                      what a row's length must be a multiple of
//   load(group)                          the lane's eight of a group's inputs
//   offset(low, high)                    the lane's part of what a block's integer sum starts from, if not 0
//   multiply(sums, operands)             the `g` of quant/arithmetic.hpp for each of the lane's rows

#include "gpu/decode/octets.hpp"

namespace strata::detail::gpu::decode {

/// A lane's inputs, which become the bytes of two words.
struct eight_inputs {
  float4 low, high;
};

/// 256 rounded inputs. Each lane of a warp supplies two words.
struct alignas(16) shared_group {
  struct block_step {
    float scale;
    std::int32_t offset;
  };
  uint4 codes[group_weights / 16];
  block_step steps[group_pieces];
};

struct lane_operands {
  const std::byte* weights;  ///< The group, in the lane's first row.
  int pitch;                 ///< From there to the lane's next row.
  int columns;               ///< From the group's start to the row's end.
  const shared_group* input;
  const void* codebook;
};

/// A mask leaves every fourth code of a word in its byte, so the inputs are transposed in fours. `Unit` is
/// the widest load that the rows' alignment allows.
template <class Unit>
struct q2_0_lanes {
  using trait = formats::q2_0;
  static constexpr int lane_rows = 2;
  static constexpr int column_multiple = 32 * sizeof(Unit);

  STRATA_DEVICE static eight_inputs load(const float* group) {
    const float2* from = reinterpret_cast<const float2*>(group) + (lane_index() / 2 * 8 + lane_index() % 2);
    const float2 a = from[0], b = from[2], c = from[4], d = from[6];
    return {{a.x, b.x, c.x, d.x}, {a.y, b.y, c.y, d.y}};
  }

  /// The top field of each byte is read as one less than its weight, and the others as one more.
  STRATA_DEVICE static int offset(std::uint32_t low, std::uint32_t high) {
    constexpr std::uint32_t minus_ones = 0xFFFFFFFFU;
    return dot4(low, minus_ones, dot4(high, lane_index() % 2 != 0 ? each_byte : minus_ones, 0));
  }

  STRATA_DEVICE static void multiply(float (&sums)[lane_rows], const lane_operands& from) {
#pragma unroll
    for (int b = 0; b < group_weights / trait::weights; ++b) {
      if (b > 0 && b * trait::weights == column_multiple && from.columns < group_weights) break;
      const shared_group::block_step step = from.input->steps[b];
#pragma unroll
      for (int row = 0; row < lane_rows; ++row) {
        const std::byte* group = from.weights + row * from.pitch;
        const float16 scale{static_cast<std::uint16_t>(word_from(group, b * sizeof(trait::block), false))};
        const int total = block_total(group, b, from.input->codes + 4 * b, step.offset);
        sums[row] = fmaf(static_cast<float>(total), to_float(scale) * step.scale, sums[row]);
      }
    }
  }

 private:
  STRATA_DEVICE static std::uint32_t word(const std::byte* group, int index) {
    if constexpr (sizeof(Unit) == 4) {
      return reinterpret_cast<const std::uint32_t*>(group)[index];
    } else {
      const uint2 pair = reinterpret_cast<const uint2*>(group)[index / 2];
      return index % 2 == 0 ? pair.x : pair.y;
    }
  }

  /// The four bytes from an even place or, unless `whole`, at least two of them.
  STRATA_DEVICE static std::uint32_t word_from(const std::byte* group, int place, bool whole) {
    const std::uint32_t first = word(group, place / 4);
    return place % 4 == 0 ? first : byte_perm(first, whole ? word(group, place / 4 + 1) : 0, 0x5432);
  }

  /// Fields are multiplied where they lie, and each place's sum is shifted down once.
  STRATA_DEVICE static int block_total(const std::byte* group, int b, const uint4* inputs, int offset) {
    int sums[4] = {offset};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const std::uint32_t codes = word_from(group, b * sizeof(trait::block) + 2 + 4 * i, true);
      const uint4 input = inputs[i];
      sums[0] = dot4(codes & 0x03030303U, input.x, sums[0]);
      sums[1] = dot4(codes & 0x0C0C0C0CU, input.y, sums[1]);
      sums[2] = dot4(codes & 0x30303030U, input.z, sums[2]);
      sums[3] = dot4((codes & 0xC0C0C0C0U) ^ 0x80808080U, input.w, sums[3]);
    }
    return sums[0] + (sums[1] >> 2) + (sums[2] >> 4) + (sums[3] >> 6);
  }
};

/// Any format without minimums, through its trait.
template <class Trait>
struct plain_lanes {
  static_assert(!Trait::has_minimums);
  using trait = Trait;
  static constexpr int lane_rows = 1;
  static constexpr int column_multiple = Trait::weights;

  STRATA_DEVICE static eight_inputs load(const float* group) {
    const float4* from = reinterpret_cast<const float4*>(group) + 2 * lane_index();
    return {from[0], from[1]};
  }

  STRATA_DEVICE static void multiply(float (&sums)[lane_rows], const lane_operands& from) {
    constexpr int block_pieces = Trait::weights / piece_weights;
#pragma unroll
    for (int b = 0; b < group_pieces / block_pieces; ++b) {
      if (b > 0 && b * Trait::weights >= from.columns) break;
      const auto& block = reinterpret_cast<const typename Trait::block*>(from.weights)[b];
      int total = 0;
#pragma unroll
      for (int index = 0; index < block_pieces; ++index) {
        const piece weights = unpack_with<Trait>(
            block, index, static_cast<const typename Trait::codebook_entry*>(from.codebook));
        const uint4* inputs = from.input->codes + 2 * (b * block_pieces + index);
        total += weights.scales[0] * half_total(weights.codes, inputs[0]) +
                 weights.scales[1] * half_total(weights.codes + 4, inputs[1]);
      }
      sums[0] = fmaf(static_cast<float>(total), Trait::scale(block) * from.input->steps[b].scale, sums[0]);
    }
  }

 private:
  STRATA_DEVICE static int half_total(const std::uint32_t* codes, const uint4& input) {
    return dot4(codes[3], input.w,
                dot4(codes[2], input.z, dot4(codes[1], input.y, dot4(codes[0], input.x, 0))));
  }
};

}  // namespace strata::detail::gpu::decode
