#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <span>
#include <vector>

#include "cpu/backend.hpp"

using namespace strata::detail;

TEST_CASE("top-k gives what a stable sort gives, whatever the ties and the NaNs") {
  cpu::backend device({.threads = 1});
  std::mt19937 random(3);
  for (int trial = 0; trial < 60; ++trial) {
    const int vocabulary = 2 * max_candidates + static_cast<int>(random() % (trial % 2 == 0 ? 500 : 20000));
    std::vector<float> logits(vocabulary);
    std::vector<candidate> sorted;
    for (int token = 0; token < vocabulary; ++token) {
      const float logit = std::normal_distribution<float>(0, 3)(random);
      logits[token] = trial % 5 == 0 && token % 7 == 0 ? NAN : trial % 3 == 0 ? std::round(logit) : logit;
      if (!std::isnan(logits[token])) sorted.push_back({logits[token], token});
    }
    std::ranges::stable_sort(sorted, std::greater{}, &candidate::logit);
    for (const int count : {1, max_candidates}) {
      best_logits found{};
      device.run(window{.rows = 1}, top_k_op{logits.data(), vocabulary, 1, count, &found});
      CHECK(std::ranges::equal(std::span(found.best, count), std::span(sorted).first(count), {},
                               &candidate::token, &candidate::token));
    }
  }
}
