// MinGW's own fmaf rounds more than once, so the scalar kernels would lose the bits of every other processor.

#include <bit>
#include <cstdint>

/// The product is exact in a double. Rounding the sum to odd there makes the last rounding the only one that
/// counts.
extern "C" float fmaf(float a, float b, float c) {
  const double product = static_cast<double>(a) * b, sum = product + c;
  const double taken = sum - product, lost = (product - (sum - taken)) + (c - taken);
  auto bits = std::bit_cast<std::int64_t>(sum);
  if ((lost < 0 || lost > 0) && bits % 2 == 0) bits += (lost > 0) == (sum > 0) ? 1 : -1;
  return static_cast<float>(std::bit_cast<double>(bits));
}
