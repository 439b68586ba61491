// Replaces MinGW's fmaf, which rounds more than once. With it, the scalar kernels would not give the same
// bits as a hardware fused multiply-add.

#include <bit>
#include <cstdint>

/// a * b is exact in a double. The sum is then rounded to odd (an inexact sum gets an odd last bit), so that
/// the final rounding to float gives the correctly rounded result.
extern "C" float fmaf(float a, float b, float c) {
  const double product = static_cast<double>(a) * b, sum = product + c;
  const double taken = sum - product, lost = (product - (sum - taken)) + (c - taken);
  auto bits = std::bit_cast<std::int64_t>(sum);
  if ((lost < 0 || lost > 0) && bits % 2 == 0) bits += (lost > 0) == (sum > 0) ? 1 : -1;
  return static_cast<float>(std::bit_cast<double>(bits));
}
