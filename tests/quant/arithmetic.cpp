#include "strata/quant/arithmetic.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>

#include "strata/core/half.hpp"

using namespace strata::detail;

namespace {

/// The largest error of `ours` against `truth` over [-87, 87], in units in the last place.
double worst_error(float (*ours)(float), double (*truth)(double)) {
  double worst = 0;
  for (std::uint32_t bits = bits_as<std::uint32_t>(0x1p-30F); bits <= bits_as<std::uint32_t>(87.0F);
       bits += 997) {
    for (const float x : {bits_as<float>(bits), -bits_as<float>(bits)}) {
      const double expected = truth(x);
      worst = std::max(worst, std::abs(ours(x) - expected) / std::ldexp(1.0, std::ilogb(expected) - 23));
    }
  }
  return worst;
}

std::uint16_t compiler_half(float value) { return bits_as<std::uint16_t>(static_cast<_Float16>(value)); }

}  // namespace

TEST_CASE("exact_exp is within two units in the last place, and clamps its argument") {
  CHECK(worst_error([](float x) { return exact_exp(x); }, [](double x) { return std::exp(x); }) <= 2);
  CHECK(exact_exp(1e30F) == exact_exp(87));
  CHECK(exact_exp(-INFINITY) == exact_exp(-87));
}

TEST_CASE("silu is within four units in the last place") {
  CHECK(worst_error([](float x) { return silu(x); }, [](double x) { return x / (1 + std::exp(-x)); }) <= 4);
}

TEST_CASE("activations round to nearest, ties to even") {
  for (int quarters = -4 * 127; quarters <= 4 * 127; ++quarters) {
    const float value = static_cast<float>(quarters) / 4;
    CHECK(quantise_activation(value, step_for(127)) == std::lrint(value));
  }
  CHECK(quantise_activation(1e-40F, step_for(1e-40F)) == 0);
}

TEST_CASE("every fp16 converts to the same float as with the compiler's own type") {
  int wrong = 0;
  for (int bits = 0; bits <= 0xFFFF; ++bits) {
    const float16 half{static_cast<std::uint16_t>(bits)};
    const float ours = to_float(half), theirs = bits_as<_Float16>(half);
    wrong += std::isnan(theirs) ? !std::isnan(ours) : bits_as<int>(ours) != bits_as<int>(theirs);
  }
  CHECK(wrong == 0);
}

TEST_CASE("floats round to fp16 as with the compiler's own type, at and beside every value and tie") {
  int wrong = 0;
  for (std::uint32_t top = 0; top < 1U << 20; ++top) {
    for (const std::uint32_t rest : {0U, 1U, 0xFFFU}) {
      const auto value = bits_as<float>(top << 12 | rest);
      wrong += std::isnan(value) ? !std::isnan(to_float(to_float16(value)))
                                 : to_float16(value).bits != compiler_half(value);
    }
  }
  CHECK(wrong == 0);
}

TEST_CASE("floats round to the nearest bf16, ties to even") {
  int wrong = 0;
  for (std::uint32_t top = 0; top < 0x7F7F; ++top) {
    for (const std::uint32_t rest : {0U, 0x7FFFU, 0x8000U, 0x8001U}) {
      const double value = bits_as<float>(top << 16 | rest);
      const double unit = std::ldexp(1.0, std::max(std::ilogb(value), -126) - 7);
      wrong += to_float(to_bfloat16(static_cast<float>(-value))) != -std::nearbyint(value / unit) * unit;
    }
  }
  CHECK(wrong == 0);
}
