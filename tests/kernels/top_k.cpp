#include <cmath>

#include "kernels/harness.hpp"

namespace strata::test {
namespace {

using namespace detail;

struct ranking {
  std::vector<float> scaled, best_values, log_sums;
  std::vector<int> tokens;
};

template <class Bench>
ranking top_k_on(Bench& bench, const std::vector<float>& logits, int vocabulary, int count, float scale) {
  const int rows = static_cast<int>(logits.size()) / vocabulary;
  float* on_device = bench.upload(logits);
  auto* out = bench.template pinned<best_logits>(rows);
  const std::size_t workspace = gpu::top_k_workspace({.vocabulary = vocabulary}, pass::decode, rows, rows);
  bench.backend.run(bench.window_of(pass::decode, rows, workspace),
                    top_k_op{on_device, vocabulary, scale, count, out});
  ranking result{.scaled = bench.download(on_device, logits.size())};
  for (int row = 0; row < rows; ++row) {
    for (int rank = 0; rank < count; ++rank) {
      result.best_values.push_back(out[row].best[rank].logit);
      result.tokens.push_back(out[row].best[rank].token);
    }
    result.log_sums.push_back(out[row].log_sum);
  }
  return result;
}

void check_ranking(const std::vector<float>& logits, int vocabulary, int count, float scale) {
  INFO("the best ", count, " of ", vocabulary);
  const auto [expected, actual] =
      on_both([&](auto& bench) { return top_k_on(bench, logits, vocabulary, count, scale); });
  CHECK(first_difference(expected.scaled, actual.scaled) == no_difference);
  CHECK(first_difference(expected.best_values, actual.best_values) == no_difference);
  CHECK(expected.tokens == actual.tokens);
  CHECK(relative_error(expected.log_sums, actual.log_sums) < 1e-5);
}

TEST_CASE("top-k finds the CPU's best logits") {
  random_source random(1);
  for (const int vocabulary : {5, 64, 300, 4097, 49155, 300001}) {
    for (const int count : {1, 5, max_candidates}) {
      const int rows = vocabulary == 300 ? 19 : 2;
      check_ranking(random.floats(rows * vocabulary, 12), vocabulary, std::min(count, vocabulary),
                    count == 5 ? 1 : 0.7F);
    }
  }
}

TEST_CASE("top-k gives ties to the lower token, wherever the best lie") {
  constexpr int vocabulary = 20000;
  std::vector<float> logits;
  const auto add_row = [&](auto logit_of) {
    for (int token = 0; token < vocabulary; ++token) logits.push_back(static_cast<float>(logit_of(token)));
  };
  add_row([](int /*token*/) { return 3; });
  add_row([](int token) { return token % 7; });
  add_row([](int token) { return token * 1e-3; });
  add_row([](int token) { return token % 256 * -0.1; });
  add_row([](int token) { return token % 300 == 0 ? 1.0F : -INFINITY; });
  for (float& logit : logits) logit += 1;
  for (const int count : {1, max_candidates}) check_ranking(logits, vocabulary, count, 1);
}

TEST_CASE("top-k of NaN logits still returns tokens that exist") {
  constexpr int vocabulary = 5000;
  const ranking result = on_gpu([&](auto& bench) {
    return top_k_on(bench, std::vector<float>(vocabulary, NAN), vocabulary, max_candidates, 1);
  });
  for (const int token : result.tokens) CHECK((token >= 0 && token < vocabulary));
}

}  // namespace
}  // namespace strata::test
