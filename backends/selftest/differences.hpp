#pragma once

#include <string>
#include <vector>

namespace strata::detail::selftest {

inline const std::string no_difference = "none";

/// Says where two results first differ in any bit. A NaN always differs, as it is what unwritten memory
/// holds.
std::string first_difference(const std::vector<float>& expected, const std::vector<float>& actual);

/// The greatest difference, over the root mean square of what is expected. Infinite if the sizes differ or
/// either holds a NaN.
double relative_error(const std::vector<float>& expected, const std::vector<float>& actual);

}  // namespace strata::detail::selftest
