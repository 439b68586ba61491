#pragma once

// A transcript holds one back end's results for every case. The inputs are seeded, so two transcripts can be
// compared case by case.

#include <string>
#include <vector>

#include "strata/backend/concept.hpp"

namespace strata::detail::selftest {

/// The tolerance of results that must have the same bits.
inline constexpr double exact = 0;

struct case_label {
  std::string operation;
  pass kind;
  std::string variant;  ///< Such as the weight format.
  double tolerance;     ///< The greatest `relative_error` that passes.
};

struct case_result {
  case_label label;
  std::vector<float> values{};
  std::string failure{};  ///< What the back end threw, if it did.
};

struct transcript {
  device_info device;
  std::vector<case_result> results{};
};

transcript transcribe_cpu(const backend_options& options);

/// Only a build with a GPU back end defines this.
transcript transcribe_gpu(const backend_options& options);

}  // namespace strata::detail::selftest
