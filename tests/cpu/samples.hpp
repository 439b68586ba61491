#pragma once

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>
#include <string>
#include <vector>

#include "cpu/matmul.hpp"
#include "support/quant_vectors.hpp"

namespace strata::test {

using namespace detail;

/// Weights made of blocks drawn at random from the first rows of quants.gguf, which are Gaussian.
inline std::vector<std::byte> random_weights(weight_format format, std::size_t count, std::mt19937& random) {
  const auto samples = sample_tensor<std::byte>(format);
  const std::size_t block = geometry_of(format).bytes, choices = bytes_of(format, 4 * sample_columns) / block;
  std::vector<std::byte> result(bytes_of(format, count));
  for (std::size_t at = 0; at < result.size(); at += block)
    std::memcpy(&result[at], &samples[random() % choices * block], block);
  return result;
}

inline std::vector<float> random_values(std::size_t count, std::mt19937& random) {
  std::vector<float> result(count);
  for (float& value : result) value = static_cast<float>(random() % 2000001) * 1e-6F - 1;
  return result;
}

/// Compares floats bit for bit, except that any two NaNs are equal.
inline bool same_bits(const std::vector<float>& a, const std::vector<float>& b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(), [](float x, float y) {
    return bits_as<int>(x) == bits_as<int>(y) || (std::isnan(x) && std::isnan(y));
  });
}

inline std::vector<float> project(cpu::matmuls& matmuls, const matrix& weights,
                                  const std::vector<float>& inputs) {
  const int rows = static_cast<int>(inputs.size()) / weights.columns;
  std::vector<float> out(static_cast<std::size_t>(rows) * weights.rows, 7.0F);
  matmuls.project(rows, {inputs.data(), nullptr, 1, {{weights, out.data()}}});
  return out;
}

}  // namespace strata::test
