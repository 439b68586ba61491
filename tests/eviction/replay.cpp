// `replay` and the ready-made policies, on traces that are small enough to work out by hand.

#include "strata/moe/replay.hpp"

#include <doctest/doctest.h>

#include <limits>

#include "strata/core/error.hpp"
#include "strata/moe/expert_cache.hpp"
#include "support/files.hpp"

namespace strata::test {
namespace {

/// The reference string of the page-replacement chapter in Silberschatz's "Operating System Concepts", as
/// the routing of layer 5.
routing_trace textbook_trace() {
  const scratch_folder folder;
  trace_writer writer(folder / "trace");
  for (const std::int32_t expert : {7, 0, 1, 2, 0, 3, 0, 4, 2, 3, 0, 3, 2, 1, 2, 0, 1, 7, 0, 1})
    writer.add(5, {&expert, 1}, 1);
  writer.finish();
  return read_trace(folder / "trace");
}

}  // namespace

TEST_CASE("replay gives the textbook's miss counts") {
  const routing_trace trace = textbook_trace();
  const auto misses = [&](const replay_options& options) {
    const replay_result result = replay(trace, options);
    CHECK(result.wants == 20);
    return result.wants - result.hits;
  };
  CHECK(misses({.slots = 3, .eviction = eviction::lru{}}) == 12);
  CHECK(misses({.slots = 3, .eviction = eviction::belady(trace)}) == 9);
  // The book must cache every miss. Leaving out expert 4, which is used once, saves one more.
  CHECK(misses({.slots = 3, .eviction = eviction::belady(trace), .admits = admission::better}) == 8);
  // Experts 0, 1 and 2 take 14 of the 20 uses.
  CHECK(misses({.slots = 3,
                .eviction = eviction::most_wanted(trace),
                .admits = admission::better,
                .preload = true}) == 6);
  CHECK(misses({.slots = 0}) == 20);
  CHECK(misses({.slots = 100}) == 6);
}

TEST_CASE("LRU ranks a token's best expert as the most recent, and ignores skipped ones") {
  const std::vector<std::int32_t> experts = {0, 1, /**/ 3, ~2};
  std::vector<float> scores(4);
  eviction::lru{}({.experts = experts, .top_k = 2}, scores);
  CHECK(scores[3] > scores[0]);
  CHECK(scores[0] > scores[1]);
  CHECK(scores[1] > scores[2]);
}

TEST_CASE("scores that a policy wrote before it threw cannot pin an expert in the cache") {
  const auto failing = [](const routed_tokens& tokens, std::span<float> scores) {
    if (tokens.experts.empty()) return;
    scores[0] = std::numeric_limits<float>::infinity();
    throw error("the policy failed");
  };
  std::byte slot{};
  std::vector<const std::byte*> table(2);
  detail::expert_cache cache({{.shape = {.count = 2}}}, 1, &slot, table.data(), failing);
  REQUIRE(cache.claim({0, 0}) != nullptr);
  cache.publish({0, 0});
  const std::int32_t selected[] = {0};
  CHECK_THROWS_WITH(cache.observe({.experts = selected}), "the policy failed");
  CHECK(cache.claim({0, 1}) != nullptr);
}

}  // namespace strata::test
