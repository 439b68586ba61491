#pragma once

// A benchmark prepares its data, then times some cases:
//
//   const benchmark projections("project", [](stopwatch& bench) {
//     const auto copies = bench.rotation(random_source(1).matrix(weight_format::q4_k, 6144, 2560));
//     bench.time("Q4_K", {.bytes = bytes_of_one_copy}, [&](int call) {
//       bench.backend.run(rows, project_op{x, nullptr, 1, {{copies[call % copies.size()], out}}});
//     });
//   });

#include <functional>
#include <string_view>

#include "gpu/backend.hpp"
#include "selftest/workbench.hpp"

namespace strata::test {

using namespace detail::selftest;

/// The least memory traffic and arithmetic that one call needs. A multiply-add counts as two operations.
struct cost {
  std::size_t bytes = 0;
  double operations = 0;
};

class stopwatch : public workbench<detail::gpu::backend> {
 public:
  /// Data of this size, read cyclically, is never served from a GPU's L2 cache.
  static constexpr std::size_t beyond_cache_bytes = 256 << 20;

  using workbench::workbench;

  /// Uploads enough copies of the data to fill `beyond_cache_bytes`, but at most `most`. Using them in
  /// rotation makes each call read from VRAM.
  std::vector<std::byte*> rotation(const std::vector<std::byte>& data, std::size_t most = 1024);
  std::vector<detail::matrix> rotation(const host_matrix& weights, std::size_t most = 1024);

  /// Captures work(0), ..., work(calls - 1) as one CUDA graph and replays it a few times. Prints and returns
  /// the seconds per call in the median replay. The calls should cover a whole `rotation`.
  double time(std::string_view label, cost each, const std::function<void(int)>& work, int calls = 96);
};

/// Constructing one registers a benchmark. The program runs those whose name contains one of its arguments,
/// or all of them if it has no arguments.
struct benchmark {
  benchmark(std::string_view name, void (*body)(stopwatch&));
};

}  // namespace strata::test
