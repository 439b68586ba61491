#include "device.hpp"
#include "dot4_loop.hpp"

namespace strata::detail::gpu {
namespace {

constexpr int threads = 1024, chains = 8;
constexpr int rounds = static_cast<int>(dot4_loop_operations / 8) / (threads * chains);

__global__ void __launch_bounds__(threads) dot4_kernel(int* out) {
  await_inputs();
  int sums[chains];
  for (int c = 0; c < chains; ++c) sums[c] = c;
#pragma unroll 32
  for (int round = 0; round < rounds; ++round) {
#pragma unroll
    for (int& sum : sums) sum = dot4(static_cast<std::uint32_t>(sum), threadIdx.x, sum);
  }
  for (const int sum : sums) atomic_add(out, sum);
}

}  // namespace

void run_dot4_loop(const stream& on, int* out) {
  launch(on, entry_point<dot4_kernel>, on.multiprocessors, threads, 0, out);
}

}  // namespace strata::detail::gpu
