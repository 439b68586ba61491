#include "common/console.hpp"

#include <fmt/core.h>

#include <cstdio>
#include <memory>
#include <string>

#include "strata/core/sizes.hpp"
#include "strata/core/stopwatch.hpp"
#include "strata/os/process.hpp"

namespace strata::app {
namespace {

class progress_printer {
 public:
  void operator()(std::string_view task, std::uint64_t done, std::uint64_t total) {
    if (task != task_) {
      task_ = task;
      started_.restart();
      first_done_ = done;
    }
    // A finished task is forgotten, so that it is timed afresh if it recurs, as when a server reloads.
    if (done >= total) task_.clear();
    const double seconds = started_.seconds();
    if (seconds < quiet_seconds) return;
    const auto rate =
        static_cast<std::uint64_t>(static_cast<double>(done - std::min(done, first_done_)) / seconds);
    if (done >= total) {
      fmt::print(stderr, "{}{}: {} in {:.1f} s\n", terminal_ ? clear_line : "", task,
                 detail::format_bytes(total), seconds);
    } else if (terminal_ && drawn_.seconds() > 0.1) {
      const std::string bar(bar_width * done / total, '#');
      fmt::print(stderr, "{}{:.32} [{:{}}] {} of {}, {}/s", clear_line, task, bar, bar_width,
                 detail::format_bytes(done), detail::format_bytes(total), detail::format_bytes(rate));
      drawn_.restart();
    }
  }

 private:
  static constexpr double quiet_seconds = 0.5;
  static constexpr std::uint64_t bar_width = 12;
  static constexpr std::string_view clear_line = "\r\x1b[K";

  bool terminal_ = detail::errors_go_to_terminal();
  std::string task_;
  std::uint64_t first_done_ = 0;
  detail::stopwatch started_, drawn_;
};

}  // namespace

void note(std::string_view line) { fmt::print(stderr, "{}\n", line); }

progress_callback progress_bar() {
  return
      [printer = std::make_shared<progress_printer>()](
          std::string_view task, std::uint64_t done, std::uint64_t total) { (*printer)(task, done, total); };
}

}  // namespace strata::app
