#pragma once

#include <deque>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "gpu/vendor.hpp"

namespace strata::detail::gpu {

/// Device seconds for each kind of operation, the greatest first.
using profile = std::vector<std::pair<std::string, double>>;

/// Times the operations of one stream by recording an event before and after each. That keeps kernels from
/// overlapping, and adds a few microseconds to each.
class profiler {
 public:
  /// The name must outlive the profiler.
  void begin(const stream& on, std::string_view name);
  void end(const stream& on);

  /// Waits for the timed operations to end, and returns their totals.
  profile finish();

 private:
  struct span {
    std::string_view name;
    vendor::handle start, stop;
  };

  vendor::handle signalled(const stream& on);
  void count_oldest();

  std::deque<span> spans_;
  std::vector<vendor::handle> spare_;
  std::map<std::string_view, double> seconds_;
};

}  // namespace strata::detail::gpu
