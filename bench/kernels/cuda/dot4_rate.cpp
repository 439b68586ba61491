// The rate of dp4a, which bounds the integer GEMM of the portable kernels.

#include "../harness.hpp"
#include "dot4_loop.hpp"

namespace strata::test {
namespace {

using namespace detail;

const benchmark dot4_rate("prefill limit without tensor cores", [](stopwatch& bench) {
  int* out = bench.zeros<int>(1);
  const gpu::stream on = bench.backend.compute_stream();
  bench.time(
      "dp4a", {.operations = gpu::dot4_loop_operations * on.multiprocessors},
      [&](int) { gpu::run_dot4_loop(on, out); }, 4);
});

}  // namespace
}  // namespace strata::test
