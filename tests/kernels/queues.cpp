#include <numeric>

#include "gpu/card_choice.hpp"
#include "kernels/harness.hpp"
#include "strata/core/sizes.hpp"
#include "strata/os/pages.hpp"

namespace strata::test {
namespace {

using namespace detail;

TEST_CASE("fresh memory is zero") {
  workbench bench(the_gpu());
  on_gpu([](auto& earlier) { return earlier.poisoned(1000); });
  CHECK(bench.download(bench.zeros(1000), 1000) == std::vector<float>(1000));
  CHECK(bench.download(bench.pinned(1000), 1000) == std::vector<float>(1000));
}

TEST_CASE("a queue that waits for a fence sees the other queue's writes, and old fences stay reached") {
  constexpr int count = 5000;
  workbench bench(the_gpu());
  gpu::backend& backend = bench.backend;
  int* numbers = bench.pinned<int>(count);
  int* passing = bench.zeros<int>(count);
  int* arrived = bench.pinned<int>(count);
  std::iota(numbers, numbers + count, 1);
  std::vector<fence> fences;
  for (int i = 0; i < count; ++i) {
    backend.copy(queue::transfer, passing + i, numbers + i, sizeof(int));
    backend.hold(queue::compute, backend.mark(queue::transfer));
    backend.copy(queue::compute, arrived + i, passing + i, sizeof(int));
    fences.push_back(backend.mark(queue::compute));
  }
  backend.wait(fences[count / 2]);
  CHECK(std::equal(numbers, numbers + count / 2 + 1, arrived));
  backend.wait(fences.back());
  CHECK(std::equal(numbers, numbers + count, arrived));
  backend.wait(fences.front());
  CHECK(std::all_of(fences.begin(), fences.end(), [&](fence point) { return backend.reached(point); }));
  CHECK(backend.reached({}));
}

TEST_CASE("kernels copy and clear exactly the bytes asked for, at any alignment") {
  constexpr std::size_t size = 9000;
  const auto source = random_source(1).weights(weight_format::q8_0, 4096);
  workbench bench(the_gpu());
  const std::byte* from = bench.upload(source);
  for (const std::size_t offset : {0, 1, 4, 16}) {
    for (const std::size_t bytes : {1, 15, 16, 4099}) {
      auto* to = bench.poisoned<std::byte>(size);
      std::vector<std::byte> expected(size, std::byte{0xFF});
      gpu::copy_by_kernel(bench.backend.compute_stream(), to + offset, from, bytes);
      std::copy_n(source.data(), bytes, &expected[offset]);
      gpu::clear_by_kernel(bench.backend.compute_stream(), to + 4800 + offset, bytes);
      std::fill_n(&expected[4800 + offset], bytes, std::byte{});
      CHECK(bench.download(to, size) == expected);
    }
  }
}

TEST_CASE("the device reads the host's own pages once they are pinned") {
  workbench bench(the_gpu());
  const page_buffer pages(page_size());
  std::fill_n(pages.data(), pages.size(), std::byte{42});
  const memory pinned = bench.backend.pin(pages.data(), pages.size());
  REQUIRE(pinned.get() != nullptr);
  auto* to = bench.zeros<std::byte>(pages.size());
  gpu::copy_by_kernel(bench.backend.compute_stream(), to, pinned.get(), pages.size());
  CHECK(bench.download(to, pages.size()) == std::vector(pages.size(), std::byte{42}));
}

TEST_CASE("pageable RAM is uploaded and downloaded intact, whether or not it fits the relay buffer") {
  workbench bench(the_gpu());
  for (const std::size_t count : {0, 5, 7'000'001}) {
    std::vector<int> sent(count), returned(count);
    std::iota(sent.begin(), sent.end(), 1);
    int* stored = bench.zeros<int>(count);
    bench.backend.upload(stored, sent.data(), count * sizeof(int));
    bench.backend.download(returned.data(), stored, count * sizeof(int));
    CHECK((returned == sent));
  }
}

TEST_CASE("the default card is the usable one with the most memory of its own") {
  const gpu::vendor::listed_card built_in{32 * gib, true}, small{8 * gib}, large{16 * gib},
      old{24 * gib, false, "it is too old"};
  CHECK(gpu::choose_card(std::vector{built_in, small, old, large}, best_card) == 3);
  CHECK(gpu::choose_card(std::vector{old, built_in}, best_card) == 1);
  CHECK(gpu::choose_card(std::vector{built_in, large}, 0) == 0);
  CHECK_THROWS_WITH_AS(gpu::choose_card(std::vector{old, large}, 0), doctest::Contains("too old"),
                       gpu::no_usable_card);
  CHECK_THROWS_AS(gpu::choose_card({}, best_card), gpu::no_usable_card);
}

TEST_CASE("a profile has one entry for each kind of operation") {
  workbench bench(the_gpu());
  const window rows = bench.window_of(pass::decode, 1);
  const add_residual_op op{{.width = 64}, bench.zeros(64), {bench.zeros(64)}};
  bench.backend.start_profile();
  for (int i = 0; i < 3; ++i) bench.backend.run(rows, op);
  const gpu::profile profile = bench.backend.finish_profile();
  REQUIRE(profile.size() == 1);
  CHECK(profile[0].first == "add residual");
  CHECK(profile[0].second > 0);
}

#ifndef STRATA_SEGMENTED_STEPS
TEST_CASE("a captured graph does its work when replayed, with the data of that time") {
  workbench bench(the_gpu());
  float* from = bench.pinned(2);
  float* to = bench.zeros(2);
  from[0] = from[1] = 1;
  const auto graph = bench.backend.capture([&] {
    bench.backend.copy(queue::compute, to, from, 2 * sizeof(float));
    bench.backend.clear(to + 1, sizeof(float));
  });
  CHECK(bench.download(to, 2) == std::vector<float>{0, 0});
  for (const float value : {2.0F, 3.0F}) {
    from[0] = value;
    bench.backend.replay(graph);
    CHECK(bench.download(to, 2) == std::vector<float>{value, 0});
  }
}
#endif

TEST_CASE("the back end still works after refusing a capture, an allocation or a pin") {
  workbench bench(the_gpu());
#ifndef STRATA_SEGMENTED_STEPS
  CHECK_THROWS_AS(bench.backend.capture([&] { bench.finish(); }), error);
#endif
  CHECK_THROWS_AS(bench.backend.allocate(2 * bench.backend.info().total_bytes), error);
  CHECK_THROWS_AS(gpu::backend({.device = 1000}), error);
  CHECK(bench.backend.pin(nullptr, page_size()) == nullptr);
  CHECK(bench.download(bench.upload(std::vector{5}), 1) == std::vector{5});
}

}  // namespace
}  // namespace strata::test
