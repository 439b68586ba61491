// Tests of the emulator itself. It must report mistakes that would fail on a GPU, and its instructions must
// agree with the portable fallbacks in gpu/portable.hpp, which are implemented independently.

#include <doctest/doctest.h>

#include <vector>

#include "device.hpp"
#include "gpu/portable.hpp"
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

std::uint32_t scrambled(int index) { return (threadIdx.x * 8 + index + 1) * 0x9E3779B9U; }

template <class T>
std::vector<T> listed(const T (&values)[4]) {
  return {values, values + 4};
}

/// Packs two small integers as 16-bit floats, so that their products and sums are exact in any order.
template <class Convert>
std::uint32_t two_halves(int index, Convert convert) {
  const auto half = [&](int shift) {
    return convert(static_cast<float>(scrambled(index) >> shift & 15) - 8).bits;
  };
  return half(28) | std::uint32_t{half(20)} << 16;
}

template <class Sum>
using mma_function = void(Sum (&)[4], const std::uint32_t (&)[4], const std::uint32_t (&)[2]);

template <class Sum, class Word>
void check_twins(mma_function<Sum>* emulated, mma_function<Sum>* twin, Word word) {
  const std::uint32_t a[] = {word(0), word(1), word(2), word(3)};
  const std::uint32_t b[] = {word(4), word(5)};
  Sum expected[] = {1, 2, 3, 4};
  Sum actual[] = {1, 2, 3, 4};
  emulated(expected, a, b);
  twin(actual, a, b);
  CHECK(listed(expected) == listed(actual));
}

TEST_CASE("the portable MMAs equal the emulated instructions") {
  const auto kernel = [] {
    await_inputs();
    check_twins<int>(mma_s8, portable::mma_s8, scrambled);
    check_twins<float>(mma_f16, portable::mma_f16,
                       [](int index) { return two_halves(index, [](float x) { return to_float16(x); }); });
    check_twins<float>(mma_bf16, portable::mma_bf16,
                       [](int index) { return two_halves(index, [](float x) { return to_bfloat16(x); }); });
  };
  launch_block(kernel, warp_size);
}

TEST_CASE("the portable fragment loads equal the emulated instructions") {
  const auto kernel = [] {
    await_inputs();
    auto* rows = dynamic_shared<uint4>();
    rows[lane_index()] = {scrambled(0), scrambled(1), scrambled(2), scrambled(3)};
    sync_warp();
    const uint4* row = rows + lane_index() * 7 % warp_size;
    std::uint32_t expected[4];
    std::uint32_t actual[4];
    load_fragments(expected, row);
    portable::load_fragments(actual, row);
    CHECK(listed(expected) == listed(actual));
    load_fragments_transposed(expected, row);
    portable::load_fragments_transposed(actual, row);
    CHECK(listed(expected) == listed(actual));
  };
  launch_block(kernel, warp_size, warp_size * sizeof(uint4));
}

}  // namespace
}  // namespace strata::detail::gpu
