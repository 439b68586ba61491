#pragma once

// The entry point that libFuzzer calls. Include it in exactly one source of a program, and define `fuzz`.

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <string_view>

#include "strata/core/error.hpp"

namespace strata::test {

/// Runs one input. It may reject the input by throwing `error`; any other exception is a bug.
void fuzz(std::string_view input);

inline void require(bool promise) {
  if (!promise) std::abort();
}

}  // namespace strata::test

// NOLINTNEXTLINE(readability-identifier-naming, misc-definitions-in-headers): libFuzzer fixes the name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  try {
    strata::test::fuzz({reinterpret_cast<const char*>(data), size});
  } catch (const strata::error&) {
    return 0;
  }
  return 0;
}
