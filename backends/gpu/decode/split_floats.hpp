#pragma once

// MMAs of 16-bit weights with float inputs. To keep precision, an input is split into two 16-bit values, its
// rounded value and the remainder, and both are multiplied.

#include "gpu/decode/floats.hpp"

#ifdef STRATA_MMA

namespace strata::detail::gpu::decode {

template <class Half>
struct split_gemv {
  /// Whether the MMAs run in BF16. On a GPU without BF16 MMAs, BF16 weights are converted to fp16, which
  /// rounds only magnitudes below 2^-17.
  STRATA_DEVICE static bool in_bf16() { return std::is_same_v<Half, bfloat16> && has_bf16_mma; }

  STRATA_DEVICE static uint4 weights(const uint4& stored) {
    if (in_bf16() || std::is_same_v<Half, float16>) return stored;
    const auto pair = [](std::uint32_t word) {
      return pack_f16x2(half_of<Half>(word, 0), half_of<Half>(word, 1));
    };
    return {pair(stored.x), pair(stored.y), pair(stored.z), pair(stored.w)};
  }

  /// Splits two floats: x packs their rounded 16-bit values, and y packs the remainders.
  STRATA_DEVICE static uint2 split(float first, float second) {
    const std::uint32_t nearest = pack(first, second);
    const auto value = [&](int half) {
      return in_bf16() ? half_of<bfloat16>(nearest, half) : half_of<float16>(nearest, half);
    };
    return {nearest, pack(first - value(0), second - value(1))};
  }

  STRATA_DEVICE static void add(float (&sums)[4], const std::uint32_t (&a)[4], const std::uint32_t (&b)[2]) {
    if (in_bf16()) {
      mma_bf16(sums, a, b);
    } else {
      mma_f16(sums, a, b);
    }
  }

 private:
  STRATA_DEVICE static std::uint32_t pack(float low, float high) {
    if (!in_bf16()) return pack_f16x2(low, high);
    return byte_perm(bits_as<std::uint32_t>(low) + 0x8000, bits_as<std::uint32_t>(high) + 0x8000, 0x7632);
  }
};

}  // namespace strata::detail::gpu::decode

#endif
