#include "cpu/thread_pool.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <chrono>
#include <stdexcept>
#include <thread>
#include <vector>

#include "strata/core/error.hpp"
#include "strata/os/cores.hpp"
#include "support/latch.hpp"

using strata::detail::cpu::thread_pool;

TEST_CASE("every task runs once, whatever the counts of tasks and threads") {
  for (const int threads : {1, 2, 5}) {
    thread_pool pool(threads);
    int wrong = 0;
    for (int round = 0; round < 2000; ++round) {
      std::vector<int> runs(round % 41);
      pool.for_each(round % 41, [&](int index) { ++runs[index]; });
      wrong += !std::ranges::all_of(runs, [](int count) { return count == 1; });
    }
    CHECK(wrong == 0);
  }
}

TEST_CASE("workers that have gone to sleep wake for the next loop") {
  thread_pool pool(3);
  std::this_thread::sleep_for(std::chrono::milliseconds(50));
  strata::test::latch all_started(3);
  std::thread::id ids[3];
  pool.for_each(3, [&](int index) {
    ids[index] = std::this_thread::get_id();
    all_started.count_down();
    all_started.wait();
  });
  CHECK((ids[0] != ids[1] && ids[1] != ids[2] && ids[0] != ids[2]));
}

TEST_CASE("a task's exception reaches the caller, and the pool carries on") {
  thread_pool pool(3);
  for (int thrower = 0; thrower < 9; ++thrower) {
    const auto task = [&](int index) {
      if (index == thrower) throw std::range_error("task");
    };
    CHECK_THROWS_AS(pool.for_each(9, task), std::range_error);
    CHECK_NOTHROW(pool.for_each(9, [](int) {}));
  }
}

TEST_CASE("a pool has a thread for each core unless told otherwise, and refuses absurd counts") {
  CHECK(thread_pool(0).size() == strata::detail::usable_cores());
  CHECK_THROWS_AS(thread_pool(-1), strata::error);
  CHECK_THROWS_AS(thread_pool(1 << 20), strata::error);
}
