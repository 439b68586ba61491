// Tests of the emulator itself. It must report mistakes that would fail on a GPU.

#include <doctest/doctest.h>

#include "device.hpp"
#include "strata/core/error.hpp"

namespace strata::detail::gpu {
namespace {

void launch_block(void (*kernel)(), int threads, std::size_t shared_bytes = 0) {
  launch({}, kernel_entry{kernel}, 1, threads, shared_bytes);
}

TEST_CASE("threads that wait at different barriers are reported") {
  const auto kernel = [] { threadIdx.x == 0 ? sync_block() : sync_warp(); };
  CHECK_THROWS_WITH_AS(launch_block(kernel, 64), doctest::Contains("deadlock"), error);
}

TEST_CASE("lanes that wait in different warp collectives are reported") {
  const auto kernel = [] { threadIdx.x == 0 ? static_cast<void>(ballot(true)) : sync_warp(); };
  CHECK_THROWS_WITH_AS(launch_block(kernel, 32), doctest::Contains("different operations"), error);
}

TEST_CASE("a kernel that never awaits its inputs is reported") {
  CHECK_THROWS_WITH_AS(launch_block([] {}, 32), doctest::Contains("await_inputs"), error);
}

TEST_CASE("a write beyond dynamic shared memory is reported") {
  const auto kernel = [] { dynamic_shared<int>()[threadIdx.x + 1] = 0; };
  CHECK_THROWS_WITH_AS(launch_block(kernel, 32, 32 * sizeof(int)), doctest::Contains("beyond"), error);
}

TEST_CASE("an asynchronous copy lands only when its batch is awaited") {
  const auto kernel = [] {
    static const uint4 source{1, 2, 3, 4};
    await_inputs();
    auto* shared = dynamic_shared<uint4>();
    for (int batch = 0; batch < 2; ++batch) {
      copy_async16(shared + batch, &source);
      commit_copies();
    }
    await_copies<1>();
    CHECK(shared[0].w == source.w);
    CHECK(shared[1].w != source.w);
    await_copies<0>();
    CHECK(shared[1].w == source.w);
  };
  launch_block(kernel, 1, 2 * sizeof(uint4));
}

}  // namespace
}  // namespace strata::detail::gpu
