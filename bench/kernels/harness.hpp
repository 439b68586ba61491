#pragma once

// A benchmark prepares its data, then times some cases:
//
//   const benchmark products("project", [](stopwatch& bench) {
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

/// What one call must at least read or write, and compute. A multiply-add is two operations.
struct cost {
  std::size_t bytes = 0;
  double operations = 0;
};

class stopwatch : public workbench<detail::gpu::backend> {
 public:
  /// So much data, read in turn, never comes from a card's cache.
  static constexpr std::size_t beyond_cache_bytes = 256 << 20;

  using workbench::workbench;

  /// Copies of some data that fill `beyond_cache_bytes`, but at most `most` of them.
  std::vector<std::byte*> rotation(const std::vector<std::byte>& data, std::size_t most = 1024);
  std::vector<detail::matrix> rotation(const host_matrix& weights, std::size_t most = 1024);

  /// Records work(0), ..., work(calls - 1) as one graph and replays it a few times. Prints and returns the
  /// seconds of one call in the median replay. The calls should go round a whole rotation.
  double time(std::string_view label, cost each, const std::function<void(int)>& work, int calls = 96);
};

/// Registers itself. The program runs those whose name contains one of its arguments, or all.
struct benchmark {
  benchmark(std::string_view name, void (*body)(stopwatch&));
};

}  // namespace strata::test
