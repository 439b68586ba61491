#pragma once

// The two 16-bit float formats and their conversions to and from float, for host and GPU code alike.

#include "strata/core/portable.hpp"

namespace strata::detail {

/// The bits of an IEEE half-precision float (FP16).
struct float16 {
  std::uint16_t bits;
};

/// The bits of a BF16 value, which are the upper 16 bits of a float.
struct bfloat16 {
  std::uint16_t bits;
};

STRATA_HOST_DEVICE float to_float(float value) { return value; }

STRATA_HOST_DEVICE float to_float(bfloat16 value) { return bits_as<float>(std::uint32_t{value.bits} << 16); }

STRATA_HOST_DEVICE float to_float(float16 value) {
#ifdef __CUDA_ARCH__
  float result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(value.bits));
  return result;
#elif defined(__HIP_DEVICE_COMPILE__)
  return bits_as<_Float16>(value);
#else
  const std::uint32_t sign = std::uint32_t{value.bits} >> 15 << 31;
  const std::uint32_t magnitude = value.bits & 0x7FFFU;
  if (magnitude >= 0x7C00U) return bits_as<float>(sign | 0x7F800000U | magnitude << 13);
  if (magnitude >= 0x0400U) return bits_as<float>(sign | ((magnitude << 13) + (112U << 23)));
  return bits_as<float>(sign | bits_as<std::uint32_t>(static_cast<float>(magnitude) * 0x1p-24F));
#endif
}

/// Rounds to nearest, ties to even.
STRATA_HOST_DEVICE float16 to_float16(float value) {
#ifdef __CUDA_ARCH__
  float16 result;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result.bits) : "f"(value));
  return result;
#elif defined(__HIP_DEVICE_COMPILE__)
  asm("" : "+v"(value));  // Keeps the conversion from being fused with the product before it.
  return bits_as<float16>(static_cast<_Float16>(value));
#else
  const auto bits = bits_as<std::uint32_t>(value);
  const std::uint32_t magnitude = bits & 0x7FFFFFFFU;
  std::uint32_t result = 0;
  if (magnitude >= 0x47800000U) {
    result = magnitude > 0x7F800000U ? 0x7E00U : 0x7C00U;
  } else if (magnitude >= 0x38800000U) {
    result = (magnitude - (112U << 23) + 0xFFFU + (magnitude >> 13 & 1U)) >> 13;
  } else {  // A subnormal result: adding 0.5 makes the FPU round it into the low mantissa bits.
    result = bits_as<std::uint32_t>(bits_as<float>(magnitude) + 0.5F) - 0x3F000000U;
  }
  return {static_cast<std::uint16_t>(bits >> 31 << 15 | result)};
#endif
}

/// Rounds a finite value to nearest, ties to even.
STRATA_HOST_DEVICE bfloat16 to_bfloat16(float value) {
  const auto bits = bits_as<std::uint32_t>(value);
  return {static_cast<std::uint16_t>((bits + 0x7FFFU + (bits >> 16 & 1U)) >> 16)};
}

}  // namespace strata::detail
