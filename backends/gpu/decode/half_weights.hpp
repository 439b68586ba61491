#pragma once

// Reads the hyper-connection's matrices as 16-bit floats, eight weights at a time.

#include "gpu/decode/floats.hpp"
#include "strata/quant/traits.hpp"

namespace strata::detail::gpu::decode {

/// `Stored` is the type of the weights in memory. `half` is the type that the weights are read as, and
/// `load` returns the `octet`-th eight of a matrix, or zeros unless they are `present`.
template <class Stored>
struct half_weights {
  using half = Stored;

  STRATA_DEVICE static uint4 load(const std::byte* matrix, int octet, bool present) {
    return present ? load_streamed(reinterpret_cast<const uint4*>(matrix) + octet) : uint4{};
  }
};

/// Rounding to fp16 changes a weight by at most a sixteenth of Q8_0's own step.
template <>
struct half_weights<formats::q8_0> {
  using half = float16;

  STRATA_DEVICE static uint4 load(const std::byte* matrix, int octet, bool present) {
    // A branch would make each load wait for the conversion before it.
    octet = present ? octet : 0;
    const int block = octet / 4 * int{sizeof(formats::q8_0::block)};
    const int at = block + int{offsetof(formats::q8_0::block, codes)} + octet % 4 * 8;
    // The codes are only aligned to two bytes, so they are picked from three aligned words.
    const auto* words = reinterpret_cast<const std::uint32_t*>(matrix) + at / 4;
    const std::uint32_t bytes = at % 4 == 0 ? 0x3210 : 0x5432;
    const std::uint32_t low = byte_perm(words[0], words[1], bytes),
                        high = byte_perm(words[1], words[2], bytes);
    const float scale = to_float(*reinterpret_cast<const float16*>(matrix + block)) * (present ? 1.0F : 0.0F);
    // With its sign bit flipped, a code becomes the low byte of a float that exceeds it by 2^23 + 128.
    const auto weight = [&](std::uint32_t codes, std::uint32_t i) {
      return (bits_as<float>(byte_perm(codes ^ 0x80808080U, 0x4B000000, 0x7650 + i)) - (0x1p23F + 128)) *
             scale;
    };
    return {pack_f16x2(weight(low, 0), weight(low, 1)), pack_f16x2(weight(low, 2), weight(low, 3)),
            pack_f16x2(weight(high, 0), weight(high, 1)), pack_f16x2(weight(high, 2), weight(high, 3))};
  }
};

/// Files with Q8_0 mixers store `inject` as F32.
template <>
struct half_weights<float> {
  using half = float16;

  STRATA_DEVICE static uint4 load(const std::byte* matrix, int octet, bool present) {
    const float* from = reinterpret_cast<const float*>(matrix) + (present ? 8 * octet : 0);
    const float4 low = load4(from), high = load4(from + 4);
    const auto pair = [&](float first, float second) { return present ? pack_f16x2(first, second) : 0; };
    return {pair(low.x, low.y), pair(low.z, low.w), pair(high.x, high.y), pair(high.z, high.w)};
  }
};

/// Returns `choose(Stored{})` for one of the three formats that the fused kernels take.
auto with_stored_type(weight_format format, auto choose) {
  if (format == weight_format::q8_0) return choose(formats::q8_0{});
  return format == weight_format::bf16 ? choose(bfloat16{}) : choose(float16{});
}

}  // namespace strata::detail::gpu::decode
