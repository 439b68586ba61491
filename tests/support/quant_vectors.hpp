#pragma once

// Test vectors from quants.gguf: for each format, some quantised rows and ggml's dequantisation of them.

#include <doctest/doctest.h>

#include <string>
#include <vector>

#include "strata/gguf/model_file.hpp"
#include "support/files.hpp"

namespace strata::test {

inline constexpr int sample_columns = 512;

/// Returns the quantised rows, or with the suffix ".expected" their dequantised floats.
template <class T>
std::vector<T> sample_tensor(detail::weight_format format, const char* suffix = "") {
  static const detail::model_file file = detail::model_file::open(data_path("quants.gguf"));
  const detail::tensor_info* tensor = file.find(std::string(name_of(format)) + suffix);
  REQUIRE(tensor != nullptr);
  std::vector<T> values(tensor->bytes / sizeof(T));
  file.read(*tensor, 0, std::as_writable_bytes(std::span(values)));
  return values;
}

}  // namespace strata::test
