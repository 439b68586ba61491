#pragma once

// Helpers shared by the decode kernels whose weights are F32, F16 or BF16.

#include "device.hpp"
#include "strata/core/half.hpp"

namespace strata::detail::gpu::decode {

STRATA_DEVICE float4 load4(const float* from) { return *reinterpret_cast<const float4*>(from); }

/// Converts the 16-bit weight in the low (0) or high (1) half of a word to float.
template <class Half>
STRATA_DEVICE float half_of(std::uint32_t word, int half) {
  if constexpr (std::is_same_v<Half, bfloat16>) {
    return bits_as<float>(half ? word & 0xFFFF0000U : word << 16);
  } else {
    return to_float(Half{static_cast<std::uint16_t>(word >> 16 * half)});
  }
}

template <class Half>
STRATA_DEVICE float4 widened(std::uint32_t first, std::uint32_t second) {
  return {half_of<Half>(first, 0), half_of<Half>(first, 1), half_of<Half>(second, 0),
          half_of<Half>(second, 1)};
}

STRATA_DEVICE float add_dot4(const float4& a, const float4& b, float sum) {
  return fmaf(a.w, b.w, fmaf(a.z, b.z, fmaf(a.y, b.y, fmaf(a.x, b.x, sum))));
}

/// Adds the dot product of eight 16-bit weights with eight floats.
template <class Half>
STRATA_DEVICE float add_dot8(const uint4& weights, const float4& low, const float4& high, float sum) {
  return add_dot4(widened<Half>(weights.z, weights.w), high,
                  add_dot4(widened<Half>(weights.x, weights.y), low, sum));
}

/// Reduces each of `Count` values (a power of two) over the warp, and writes the sums to `totals`. At each
/// step the lanes exchange half of their remaining values, so it costs about one shuffle per value. The sums
/// are bit-identical to `warp_sum`'s.
template <int Count, int Apart = warp_size / 2>
STRATA_DEVICE void store_warp_sums(const float (&values)[Count], float* totals) {
  if constexpr (Count == 1) {
    float total = values[0];
#pragma unroll
    for (int apart = Apart; apart > 0; apart /= 2) total += shuffle_xor(total, apart);
    if (Apart == 0 || (lane_index() & (2 * Apart - 1)) == 0) *totals = total;
  } else {
    const bool upper = (lane_index() & Apart) != 0;
    float kept[Count / 2];
#pragma unroll
    for (int i = 0; i < Count / 2; ++i) {
      const float low = values[i], high = values[i + Count / 2];
      kept[i] = (upper ? high : low) + shuffle_xor(upper ? low : high, Apart);
    }
    store_warp_sums<Count / 2, Apart / 2>(kept, totals + (upper ? Count / 2 : 0));
  }
}

}  // namespace strata::detail::gpu::decode
