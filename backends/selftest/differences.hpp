#pragma once

// Two ways to compare a kernel's results with the expected ones: bit for bit, or within a tolerance.

#include <string>
#include <vector>

namespace strata::detail::selftest {

inline const std::string no_difference = "none";

/// Describes the first value that differs in any bit, or returns `no_difference`. A NaN always counts as a
/// difference, since outputs are filled with NaN beforehand to reveal values that were never written.
std::string first_difference(const std::vector<float>& expected, const std::vector<float>& actual);

/// The greatest absolute difference, divided by the root mean square of `expected`. Infinite if the sizes
/// differ or either holds a NaN.
double relative_error(const std::vector<float>& expected, const std::vector<float>& actual);

}  // namespace strata::detail::selftest
