#pragma once

// A kernel's test does the same work on the CPU back end and on the GPU's, and compares the results:
//
//   const auto [expected, actual] = on_both([&](auto& bench) {
//     float* out = bench.poisoned(count);
//     bench.backend.run(bench.window_of(pass::decode, rows), some_op{bench.upload(input), out});
//     return bench.download(out, count);
//   });
//   CHECK(first_difference(expected, actual) == no_difference);

#include <doctest/doctest.h>

#include <string>
#include <utility>

#include "cpu/backend.hpp"
#include "gpu/backend.hpp"
#include "selftest/differences.hpp"
#include "selftest/workbench.hpp"

namespace strata::test {

using namespace detail::selftest;

/// True on real hardware. The emulator is too slow for tests at a real model's sizes.
inline constexpr bool real_gpu =
#ifdef STRATA_GPU_EMULATED
    false;
#else
    true;
#endif

/// All tests share one back end of each kind.
detail::cpu::backend& the_cpu();
detail::gpu::backend& the_gpu();

/// Returns `work(bench)`, for a fresh workbench.
template <class Work>
auto on_cpu(Work&& work) {
  workbench bench(the_cpu());
  return work(bench);
}

template <class Work>
auto on_gpu(Work&& work) {
  workbench bench(the_gpu());
  return work(bench);
}

/// Returns a pair: the result of `work` on the CPU, and on the GPU.
template <class Work>
auto on_both(Work&& work) {
  return std::pair{on_cpu(work), on_gpu(work)};
}

}  // namespace strata::test
