#pragma once

// Compares a back end's transcript with the reference's, case by case.

#include "selftest/transcript.hpp"

namespace strata::detail::selftest {

struct finding {
  case_label label;
  double error;         ///< The result of `relative_error`.
  std::string problem;  ///< Empty if the case passed.
};

/// How one back end compares with the reference.
struct report {
  device_info device;
  std::vector<finding> findings{};

  int failures() const;
  /// A line for each case that failed, such as "project (decode, q4_0): value 5 of 111 is 1, not 2".
  std::vector<std::string> problems() const;
};

/// Runs every case on the reference, which is the CPU's scalar kernels on one thread.
transcript transcribe_reference();

report compare(const transcript& reference, const transcript& tested);

}  // namespace strata::detail::selftest
