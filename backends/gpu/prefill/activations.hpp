#pragma once

// Converts the activations of a prefill GEMM to the two forms that the tensor cores take: int8 and BF16.

#include "gpu/decode/activations.hpp"
#include "gpu/gating.hpp"
#include "gpu/prefill/row_tiles.hpp"
#include "strata/core/half.hpp"
#include "strata/quant/arithmetic.hpp"
#include "strata/quant/format.hpp"

namespace strata::detail::gpu::prefill {

using decode::code_order;

/// A GEMM's input as floats: `values`, joined with `gate` as `how` says if that is not null. Both have one
/// stride.
struct float_input {
  strided<const float> values;
  const float* gate;
  int columns;
  gating how{};

  bool is_general() const { return gate && how.is_general(); }

  /// Only for dense inputs, whose rows have no biases.
  float_input from_row(int row) const {
    return {{values[row], values.stride}, gate ? gate + (values[row] - values.data) : nullptr, columns, how};
  }

  /// Reads four values into `to`. `General` must be true if `is_general()`.
  template <bool General>
  STRATA_DEVICE void read(int row, int column, float* to) const {
    const float* from = values[row] + column;
    float4 four = object_at<float4>(from);
    if (gate)
      four = gated<General>(how, row, column, columns, object_at<float4>(gate + (from - values.data)), four);
    to[0] = four.x, to[1] = four.y, to[2] = four.z, to[3] = four.w;
  }
};

/// The scales and sums that go with a group's int8 codes, when a quantisation block holds 32 or 64 values.
struct alignas(16) small_block_notes {
  float scales[8];
  float sums[8];  ///< The sum of each block's codes. Only written for blocks of 32.
};

/// The scale and sums that go with a group's int8 codes, when the whole group is one quantisation block.
struct large_block_notes {
  alignas(16) float scales[1];
  /// The sum of each 16 codes. For NVIDIA's MMAs these are 16 values of fp16, which holds them exactly.
  /// Otherwise they are 16 signed bytes of floor(sum / 16), and then 16 bytes of the remainders.
  alignas(16) std::uint32_t sums[8];
};

/// Activations quantised to int8, with each row padded with zeros to whole groups.
struct integer_input {
  static constexpr int notes_bytes = sizeof(small_block_notes);

  std::byte* codes;
  std::byte* notes;
  int groups;  ///< Groups in a row.
  int block;   ///< The number of values that share a scale.
  /// Words t and t + 4 of a piece hold the values that meet octet t of a weight format with this order.
  code_order order;

  static constexpr std::size_t row_bytes(int columns) {
    return static_cast<std::size_t>(ceil_div(columns, group_weights)) * (group_weights + notes_bytes);
  }
};

/// For each row r that the tiles name, quantises input row r / `divisor`.
void quantise(const stream& on, const float_input& from, const row_tiles& tiles, int divisor,
              const integer_input& to);

/// How floats are packed as BF16. An enumerator's value is the number of bytes that one float takes.
enum class precision : int {
  coarse = 2,
  fine = 4,  ///< Each eight BF16 values are followed by their eight remainders, for 16 bits of precision.
};

STRATA_HOST_DEVICE constexpr int packed_bytes(precision kept, int values) {
  return static_cast<int>(kept) * values;
}

/// Packs eight values as BF16, and stores them as elements 8 * `octet` onwards of a packed row.
STRATA_DEVICE void pack_octet(const float (&values)[8], precision kept, std::byte* row, int octet) {
  std::uint32_t rounded[4] = {}, rest[4] = {};
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const bfloat16 near = to_bfloat16(values[i]);
    rounded[i / 2] |= std::uint32_t{near.bits} << i % 2 * 16;
    rest[i / 2] |= std::uint32_t{to_bfloat16(values[i] - to_float(near)).bits} << i % 2 * 16;
  }
  std::byte* to = row + packed_bytes(kept, 8 * octet);
  object_at<uint4>(to) = {rounded[0], rounded[1], rounded[2], rounded[3]};
  if (kept == precision::fine) object_at<uint4>(to + 16) = {rest[0], rest[1], rest[2], rest[3]};
}

void pack(const stream& on, const float_input& from, int rows, precision kept, std::byte* to);

}  // namespace strata::detail::gpu::prefill
