#pragma once

// A routing trace: the experts that each MoE layer selected in each decode step. docs/routing.md describes
// the file, which is text.

#include <cstdint>
#include <filesystem>
#include <map>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "strata/os/staged_file.hpp"

namespace strata {

/// Records a trace. Nothing appears at the path before `finish`.
class trace_writer {
 public:
  explicit trace_writer(const std::filesystem::path& path);

  /// Records the experts that one layer selected in a decode step, `top_k` for each token. It can be bound to
  /// `engine_options::on_routing`. Thread-safe.
  void add(int layer, std::span<const std::int32_t> experts, int top_k);
  void finish();

 private:
  void flush();

  std::mutex mutex_;
  detail::staged_file out_;
  std::string pending_;
};

/// One MoE layer's decode steps, in order.
struct layer_trace {
  /// A range of `experts`, with `top_k` entries for each of the step's tokens.
  struct step {
    int first = 0, size = 0, top_k = 0;
  };

  /// An expert that lossy routing skipped appears as its complement (~).
  std::vector<std::int32_t> experts;
  std::vector<step> steps;

  std::span<const std::int32_t> experts_of(const step& one) const {
    return std::span(experts).subspan(one.first, one.size);
  }
};

struct routing_trace {
  std::map<int, layer_trace> layers;  ///< Never empty.
  int experts = 0;  ///< Experts per layer, taken as one more than the greatest id in the trace.
};

/// Throws `error`, naming the file and the line, if the file is not a valid trace.
routing_trace read_trace(const std::filesystem::path& path);

}  // namespace strata
