#pragma once

#include <chrono>

namespace strata::detail {

/// Measures the time since its construction or last restart, on a monotonic clock.
class stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(clock::now() - start_).count(); }
  void restart() { start_ = clock::now(); }

 private:
  using clock = std::chrono::steady_clock;
  clock::time_point start_ = clock::now();
};

}  // namespace strata::detail
