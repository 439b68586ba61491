#pragma once

// A model of the instructions of gpu/matrix/wmma.hpp, which includes this file. It follows AMD's description
// of the wave32 layouts, and uses none of that header's index functions, so that it checks them.

#include <cstring>

namespace strata::detail::gpu::wmma {
namespace model {

template <class Element, class Sum>
struct lane_registers {
  Sum* sums;
  Element a[lane_depth], b[lane_depth];
};

inline int widen(std::int8_t value) { return value; }
inline float widen(float16 value) { return to_float(value); }
inline float widen(bfloat16 value) { return to_float(value); }

template <class Element, class Sum>
void multiply_all(void* const* operands) {
  emulator::require_whole_warp(operands);
  const auto of = [&](int lane) -> auto& {
    return *static_cast<lane_registers<Element, Sum>*>(operands[lane]);
  };
  Sum rows[16][16], columns[16][16];
  for (int lane = 0; lane < 16; ++lane) {
    const auto &low = of(lane), &high = of(lane + 16);
    if (STRATA_WMMA == 3 &&
        (std::memcmp(low.a, high.a, sizeof low.a) != 0 || std::memcmp(low.b, high.b, sizeof low.b) != 0))
      emulator::fault("the halves of a warp give different operands to an RDNA 3 WMMA");
    for (int k = 0; k < 16; ++k) {
      const auto& holder = k < lane_depth ? low : high;
      rows[lane][k] = widen(holder.a[k % lane_depth]);
      columns[k][lane] = widen(holder.b[k % lane_depth]);
    }
  }
  for (int row = 0; row < 16; ++row) {
    const int half = STRATA_WMMA == 3 ? row % 2 : row / 8, index = STRATA_WMMA == 3 ? row / 2 : row % 8;
    for (int column = 0; column < 16; ++column) {
      Sum sum = 0;
      for (int k = 0; k < 16; ++k) sum += rows[row][k] * columns[k][column];
      of(16 * half + column).sums[index] += sum;
    }
  }
}

}  // namespace model

template <class Element>
using sum_of = decltype(model::widen(Element{}));

template <class Element>
void multiply(sum_of<Element> (&sums)[8], const operand<Element>& a, const operand<Element>& b) {
  model::lane_registers<Element, sum_of<Element>> own{.sums = sums};
  std::memcpy(static_cast<void*>(own.a), &a, sizeof a);
  std::memcpy(static_cast<void*>(own.b), &b, sizeof b);
  emulator::meet_warp(model::multiply_all<Element, sum_of<Element>>, &own);
}

inline void keep_order(float /*sum*/) {}

}  // namespace strata::detail::gpu::wmma
