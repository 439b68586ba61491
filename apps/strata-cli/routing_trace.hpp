#pragma once

// The experts that each layer picked in each decode window, as the text that docs/routing.md describes.

#include <map>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "strata/os/staged_file.hpp"

namespace strata::app {

/// Nothing appears at the path before `finish`.
class trace_writer {
 public:
  explicit trace_writer(const std::filesystem::path& path);

  /// As a `routing_callback`. Any thread may call it.
  void add(int layer, std::span<const std::int32_t> picks, int per_row);
  void finish();

 private:
  void flush();

  std::mutex mutex_;
  detail::staged_file out_;
  std::string pending_;
};

/// One layer's windows, in order.
struct layer_trace {
  struct window {
    int first = 0, size = 0, per_row = 0;
  };

  std::vector<std::int32_t> picks;  ///< One that routing skipped is its complement.
  std::vector<window> windows;

  std::span<const std::int32_t> picks_of(const window& rows) const {
    return std::span(picks).subspan(rows.first, rows.size);
  }
};

struct routing_trace {
  std::map<int, layer_trace> layers;  ///< Never empty.
  int experts = 0;                    ///< In a layer: one more than the greatest that is picked.
};

/// Throws, naming the file and the line, if it is no trace.
routing_trace read_trace(const std::filesystem::path& path);

}  // namespace strata::app
