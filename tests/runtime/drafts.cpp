#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "strata/runtime/speculative/drafter.hpp"

namespace strata::detail {

TEST_CASE("prompt lookup returns the most recent of the longest matches") {
  const std::vector<token_id> text = {1, 2, 3,  4, 50, 0, 2, 3,  4, 60, 1, 2,
                                      3, 4, 70, 9, 2,  3, 4, 80, 1, 2,  3, 4};
  const repetition found = prompt_lookup().find(text);
  CHECK(found.matched == 4);
  CHECK(found.continuation.front() == 70);
  CHECK(prompt_lookup().find(std::vector<token_id>{1, 2, 9, 1, 2}).continuation.empty());
  CHECK(prompt_lookup().find(std::vector<token_id>{7}).continuation.empty());
}

TEST_CASE("prompt lookup finds a match anywhere in a long text") {
  for (int place = 0; place < 290; ++place) {
    std::vector<token_id> text(300);
    std::iota(text.begin(), text.end(), 0);
    text.insert(text.end(), {place, place + 1, place + 2});
    const repetition found = prompt_lookup().find(text);
    REQUIRE(found.matched == 3);
    CHECK(found.continuation.front() == place + 3);
  }
}

TEST_CASE("prompt lookup on a growing text agrees with a brute-force search") {
  for (const unsigned vocabulary : {1, 2, 5, 40}) {
    std::mt19937 random(vocabulary);
    prompt_lookup finder;
    std::vector<token_id> text;
    while (text.size() < 5000) {
      for (auto more = 1 + random() % 30; more > 0; --more)
        text.push_back(static_cast<token_id>(random() % vocabulary));
      std::ptrdiff_t longest = 0, following = 0;
      for (std::ptrdiff_t back = 1; back < std::ssize(text); ++back) {
        const auto earlier = text.rbegin() + back;
        const std::ptrdiff_t matched = std::min<std::ptrdiff_t>(
            std::mismatch(earlier, text.rend(), text.rbegin()).first - earlier, longest_match);
        if (matched < shortest_match || matched <= longest) continue;
        longest = matched;
        following = back;
        if (longest == longest_match) break;
      }
      const repetition found = finder.find(text);
      REQUIRE(found.matched == longest);
      REQUIRE(std::ssize(found.continuation) == following);
    }
  }
}

TEST_CASE("a candidate is scored if the drafts before it were accepted, even if it was not used") {
  acceptance_rate taken{0, 0}, rival{0, 0}, passed_over{0, 0}, unreached{0, 0};
  proposal window{};
  window.candidates = {{0, 7, &taken}, {0, 8, &rival}, {1, 9, &passed_over}, {2, 4, &unreached}};
  drafter::observe(window, std::vector<token_id>{7, 9});
  CHECK(taken.rate() == 1);
  CHECK(rival.rate() == 0);
  CHECK(passed_over.rate() == 1);
  CHECK(unreached.trials == 0);
}

TEST_CASE("the draft threshold is the time to verify one more token over the time per output token") {
  window_costs costs;
  // A step takes 4 ms plus 1 ms per verified token, and generates 2 tokens: on average 3.25 ms per generated
  // token.
  for (int window = 0; window < 400; ++window)
    costs.observe(1 + window % 4, 4e-3 + 1e-3 * (1 + window % 4), 2);
  CHECK(costs.draft_threshold() == doctest::Approx(1 / 3.25).epsilon(0.02));
  costs.observe(4, 1, 2);  // A stall of a second.
  CHECK(costs.draft_threshold() < 0.45);
}

}  // namespace strata::detail
