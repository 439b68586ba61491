#include "strata/runtime/sampling/sampler.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>
#include <random>
#include <set>

#include "strata/core/error.hpp"
#include "strata/gguf/metadata.hpp"
#include "strata/runtime/sampling/default_sampling.hpp"
#include "strata/runtime/sampling/dry.hpp"
#include "strata/text/model_text.hpp"
#include "strata/text/sequence_breakers.hpp"
#include "support/files.hpp"

namespace strata::detail {
namespace {

const std::vector<float> logits = {std::log(0.1F), std::log(0.4F), std::log(0.2F), std::log(0.3F)};

void check_shares(sampling_options options, const std::vector<double>& expected) {
  constexpr int draws = 20000;
  std::vector<int> counts(logits.size());
  for (options.seed = 0; options.seed < draws; ++options.seed)
    ++counts[sampler(options, 4).sample(logits, {})];
  for (std::size_t token = 0; token < counts.size(); ++token) {
    const double p = expected[token];
    CHECK(std::abs(counts[token] - p * draws) <= 4 * std::sqrt(draws * p * (1 - p)));
  }
}

token_id greedy(const sampling_options& options, const std::vector<float>& row,
                const std::vector<token_id>& before) {
  return sampler(options, static_cast<int>(row.size())).sample(row, before);
}

best_logits best_of(const std::vector<float>& row) {
  std::vector<candidate> sorted(row.size());
  for (token_id token = 0; token < std::ssize(row); ++token) sorted[token] = {row[token], token};
  best_logits best{};
  std::ranges::partial_sort_copy(sorted, best.best, ranks_before);
  double sum = 0;
  for (const float logit : row) sum += std::exp(double{logit} - best.best[0].logit);
  best.log_sum = best.best[0].logit + static_cast<float>(std::log(sum));
  return best;
}

struct every_nth final : token_constraint {
  explicit every_nth(int given) : step(given) {}
  bool allows(token_id token) override { return token % step == 0; }
  void restrict(std::span<std::uint8_t> allowed) override {
    for (token_id token = 0; token < std::ssize(allowed); ++token) allowed[token] = allows(token) ? 1 : 0;
  }
  void accept(token_id /*token*/) override {}
  int step;
};

nlohmann::json llama_cpp_cases(const char* name) {
  return nlohmann::json::parse(test::read_file(test::data_path("sampler.json"))).at(name);
}

}  // namespace

TEST_CASE("tokens are drawn in proportion to what the filters leave") {
  check_shares({.temperature = 1}, {0.1, 0.4, 0.2, 0.3});
  check_shares({.temperature = 0.5F}, {1 / 30.0, 16 / 30.0, 4 / 30.0, 9 / 30.0});
  check_shares({.temperature = 1, .top_k = 2}, {0, 4 / 7.0, 0, 3 / 7.0});
  check_shares({.temperature = 1, .top_p = 0.75F}, {0, 4 / 9.0, 2 / 9.0, 3 / 9.0});
  check_shares({.temperature = 1, .top_p = 0}, {0, 1, 0, 0});
  check_shares({.temperature = 1, .min_p = 0.6F}, {0, 4 / 7.0, 0, 3 / 7.0});
  check_shares({.temperature = 1, .logit_bias = {{1, -100}, {0, std::log(5.0F)}}}, {0.5, 0, 0.2, 0.3});
}

TEST_CASE("over several blocks of the vocabulary, tokens are drawn in proportion to their probabilities") {
  // Token t has the weight 1 + t % 4. The last block is not full.
  constexpr int vocabulary = 900, draws = 45000;
  std::vector<float> row(vocabulary);
  for (int token = 0; token < vocabulary; ++token) row[token] = std::log(static_cast<float>(1 + token % 4));
  sampler chooser({.temperature = 1, .seed = 3}, vocabulary);
  const std::vector<token_id> text(draws);
  std::vector<int> counts(vocabulary);
  for (int position = 0; position < draws; ++position)
    ++counts[chooser.sample(row, std::span(text).first(position))];
  double chi_squared = 0;
  for (int token = 0; token < vocabulary; ++token) {
    const double expected = draws * (1 + token % 4) / (2.5 * vocabulary);
    chi_squared += std::pow(counts[token] - expected, 2) / expected;
  }
  CHECK(std::abs(chi_squared - (vocabulary - 1)) < 4 * std::sqrt(2 * (vocabulary - 1)));
}

TEST_CASE("skipping blocks gives the token that sorting and filtering the whole vocabulary gives") {
  std::mt19937 random(7);
  for (int trial = 0; trial < 400; ++trial) {
    std::vector<candidate> sorted(1 + random() % 3000);
    std::vector<float> row;
    for (candidate& each : sorted) {
      const float logit = std::normal_distribution<float>(0, trial % 2 == 0 ? 1 : 4)(random);
      each = {trial % 3 == 0 ? std::round(logit) : logit,
              static_cast<token_id>(row.size())};  // Rounding makes ties.
      row.push_back(each.logit);
    }
    const sampling_options options{.temperature = std::array{0.3F, 1.0F, 2.0F}[random() % 3],
                                   .top_k = std::array{0, 0, 5, 700}[random() % 4],
                                   .top_p = std::array{1.0F, 0.95F, 0.3F}[random() % 3],
                                   .min_p = std::array{0.0F, 0.02F}[random() % 2],
                                   .seed = random()};
    std::ranges::stable_sort(sorted, std::greater{}, &candidate::logit);
    if (options.top_k > 0) sorted.resize(std::min<std::size_t>(sorted.size(), options.top_k));
    const auto weight = [&](const candidate& c) {
      return std::exp(double{c.logit - sorted[0].logit} / options.temperature);
    };
    double total = 0, taken = 0, highest = -1e9;
    for (const candidate& each : sorted) total += weight(each);
    token_id expected = -1;
    for (const candidate& each : sorted) {
      if (taken >= options.top_p * total || weight(each) < options.min_p) break;
      taken += weight(each);
      const double noisy = std::log(weight(each)) + sampling_noise(options.seed, 0).of_token(each.token);
      if (noisy > highest) expected = each.token;
      highest = std::max(highest, noisy);
    }
    CHECK(sampler(options, static_cast<int>(row.size())).sample(row, {}) == expected);
  }
}

TEST_CASE("typical-p and XTC, among the other filters, leave the tokens that llama.cpp leaves") {
  for (const nlohmann::json& each : llama_cpp_cases("filters")) {
    const auto row = each["logits"].get<std::vector<float>>();
    // The temperature comes last, so a high one makes the remaining tokens about equally likely.
    sampler chooser({.temperature = 100,
                     .top_k = each["top_k"],
                     .top_p = each["top_p"],
                     .min_p = each["min_p"],
                     .typical_p = each["typical_p"],
                     .xtc_probability = each["xtc_probability"],
                     .xtc_threshold = each["xtc_threshold"]},
                    static_cast<int>(row.size()));
    const std::vector<token_id> text(20 * (each["kept"].size() + 1));
    std::set<token_id> drawn;
    for (std::size_t position = 0; position < text.size(); ++position)
      drawn.insert(chooser.sample(row, std::span(text).first(position)));
    CHECK_MESSAGE(drawn == each["kept"].get<std::set<token_id>>(), each.dump());
  }
}

TEST_CASE("XTC acts with its probability, independently of the draw") {
  // Half of the time it leaves tokens 0 and 2.
  check_shares({.temperature = 1, .xtc_probability = 0.5F, .xtc_threshold = 0.15F},
               {0.05 + 1 / 6.0, 0.2, 0.1 + 2 / 6.0, 0.15});
  check_shares({.temperature = 0.5F, .xtc_probability = 1, .xtc_threshold = 0.15F}, {0.2, 0, 0.8, 0});
  check_shares({.xtc_probability = 0.25F, .xtc_threshold = 0.15F}, {0, 0.75, 0.25, 0});
}

TEST_CASE("DRY's penalties are llama.cpp's") {
  const model_text model(test::data_path("models/qwen3.gguf"));
  for (const nlohmann::json& each : llama_cpp_cases("dry")) {
    INFO(each.dump());
    sampling_options options{.dry_multiplier = 0.5F,
                             .dry_base = each["base"],
                             .dry_allowed_length = each["allowed_length"],
                             .dry_window = each["window"],
                             .dry_breakers = breaker_sequences(
                                 each["breakers"].get<std::vector<std::string>>(), model.vocabulary())};
    std::ranges::sort(options.dry_breakers);
    std::map<token_id, float> found = dry_penalties(options, each["before"].get<std::vector<token_id>>());
    CHECK(found.size() == each["penalties"].size());
    for (const auto& [token, penalty] : each["penalties"].get<std::map<token_id, float>>())
      CHECK(found[token] == doctest::Approx(penalty));
  }
}

TEST_CASE("DRY turns a greedy reply away from a repeat, however long") {
  CHECK(greedy({.dry_multiplier = 1}, logits, {0, 2, 1, 0, 2}) == 3);
  CHECK(greedy({.dry_multiplier = 1, .dry_allowed_length = 3}, logits, {0, 2, 1, 0, 2}) == 1);
  CHECK(greedy({.dry_multiplier = 1, .dry_breakers = {{3}, {}, {0}}}, logits, {0, 2, 1, 0, 2}) == 1);
  CHECK(greedy({.dry_multiplier = 1}, {0}, std::vector<token_id>(200'000)) == 0);
}

TEST_CASE("with typical-p, XTC and DRY, the best few logits give the token that the whole row gives") {
  std::mt19937 random(11);
  int told = 0;
  for (int trial = 0; trial < 600; ++trial) {
    std::vector<float> row(300);
    for (float& logit : row) logit = std::normal_distribution<float>(0, trial % 2 == 0 ? 2 : 30)(random);
    const best_logits best = best_of(row);
    const std::vector<token_id> before = {7, 8, best.best[0].token, 7, 8};
    sampler chooser({.temperature = static_cast<float>(random() % 4) / 2,
                     .top_k = static_cast<int>(random() % 2) * 20,
                     .top_p = 0.95F,
                     .seed = random(),
                     .typical_p = std::array{1.0F, 0.5F}[random() % 2],
                     .xtc_probability = 0.5F,
                     .dry_multiplier = static_cast<float>(random() % 2)},
                    300);
    if (const std::optional<token_id> quick = chooser.sample(best, before)) {
      CHECK(*quick == chooser.sample(row, before));
      ++told;
    }
  }
  CHECK(told > 300);
}

TEST_CASE("a token whose logit is not a number is never drawn") {
  std::vector<float> row(600, std::nanf(""));
  row[300] = row[599] = 0;
  for (std::uint64_t seed = 0; seed < 50; ++seed)
    CHECK(row[sampler({.temperature = 1, .top_p = 0.9F, .seed = seed}, 600).sample(row, {})] == 0);
}

TEST_CASE("a file's advice is the default, and whoever asks for greedy gets no penalty") {
  const sampling_advice advised =
      advised_sampling(metadata("advice.gguf", {{"general.sampling.temp", 0.25},
                                                {"general.sampling.top_k", std::int64_t{-1}},
                                                {"general.sampling.penalty_repeat", 1.5}}));
  const sampling_options options = default_sampling(advised, false, std::nullopt);
  CHECK(options.temperature == 0.25F);
  CHECK(options.top_k == 0);
  CHECK(options.repetition_penalty == 1.5F);
  CHECK(default_sampling(advised, false, 0).repetition_penalty == 1);
}

TEST_CASE("a family's own advice fills in what its file leaves out") {
  const auto advice = [](const std::string& architecture) {
    const sampling_options options =
        advised_sampling(metadata("advice.gguf", {{"general.architecture", architecture}})).usual;
    return std::array{options.temperature, options.top_p, static_cast<float>(options.top_k)};
  };
  CHECK(advice("gpt-oss") == std::array{1.0F, 1.0F, 0.0F});
  CHECK(advice("gemma4") == std::array{1.0F, 0.95F, 64.0F});
  CHECK(advice("glm5-next") == std::array{1.0F, 0.95F, 0.0F});
}

TEST_CASE("Qwen's advice for not thinking replaces only Qwen's advice for thinking") {
  const auto without_thinking = [](const std::string& architecture, double temperature) {
    const metadata keys("advice.gguf", {{"general.architecture", architecture},
                                        {"general.sampling.temp", temperature},
                                        {"general.sampling.top_p", 0.95}});
    CHECK(default_sampling(advised_sampling(keys), true, 0).presence_penalty == 0);
    const sampling_options options = default_sampling(advised_sampling(keys), true, std::nullopt);
    return std::array{options.temperature, options.top_p, options.presence_penalty};
  };
  CHECK(without_thinking("qwen4exp", 1) == std::array{0.7F, 0.8F, 1.5F});
  CHECK(without_thinking("qwen3", 0.6) == std::array{0.7F, 0.8F, 1.5F});
  CHECK(without_thinking("qwen3", 0.25) == std::array{0.25F, 0.95F, 0.0F});
  CHECK(without_thinking("llama", 1) == std::array{1.0F, 0.95F, 0.0F});
}

TEST_CASE("greedy ties go to the lower token") { CHECK(greedy({}, {1, 3, 3}, {}) == 1); }

TEST_CASE("penalties see only their window") {
  CHECK(greedy({.repetition_penalty = 2}, {3, 2}, {0}) == 1);
  CHECK(greedy({.repetition_penalty = 2}, {-2, -3}, {0}) == 1);
  CHECK(greedy({.presence_penalty = 0.6F}, {3, 2}, {0, 0}) == 0);
  CHECK(greedy({.frequency_penalty = 0.6F}, {3, 2}, {0, 0}) == 1);
  CHECK(greedy({.presence_penalty = 5, .penalty_window = 1}, {3, 2, 0}, {0, 2}) == 0);
}

TEST_CASE("presence and frequency count only the reply, and repetition the prompt too, as in vLLM") {
  const auto after = [](const sampling_options& options, const std::vector<token_id>& reply) {
    std::vector<token_id> text = {0, 0, 0};
    text.insert(text.end(), reply.begin(), reply.end());
    return sampler(options, 2, 3).sample(std::vector<float>{3, 2}, text);
  };
  CHECK(after({.presence_penalty = 1.5F}, {}) == 0);
  CHECK(after({.presence_penalty = 1.5F}, {0}) == 1);
  CHECK(after({.frequency_penalty = 0.6F}, {0}) == 0);
  CHECK(after({.frequency_penalty = 0.6F}, {0, 0}) == 1);
  CHECK(after({.repetition_penalty = 2}, {}) == 1);
}

TEST_CASE("a row's best logits give the choice that the whole row does, and positions differ") {
  std::mt19937 random(5);
  std::vector<float> row(300);
  for (float& logit : row) logit = std::normal_distribution<float>()(random);
  const best_logits best = best_of(row);

  sampler chooser({.temperature = 1, .top_k = 40, .top_p = 0.9F, .seed = 11}, 300);

  std::vector<token_id> text;
  while (text.size() < 50) {
    const token_id token = chooser.sample(row, text);
    CHECK(chooser.sample(best, text) == token);
    text.push_back(token);
  }
  CHECK(std::ranges::count(text, text[0]) < 25);
}

TEST_CASE(
    "with penalties, bias and a grammar constraint, the best logits give the whole row's choice or none") {
  std::mt19937 random(6);
  int told = 0;
  constexpr int trials = 600;
  for (int trial = 0; trial < trials; ++trial) {
    std::vector<float> row(300);
    for (float& logit : row) logit = std::normal_distribution<float>(0, trial % 2 == 0 ? 1 : 20)(random);
    const best_logits best = best_of(row);
    sampling_options options{.temperature = static_cast<float>(random() % 3) / 2,
                             .top_k = static_cast<int>(random() % 3) * 20,
                             .top_p = 0.95F,
                             .presence_penalty = static_cast<float>(random() % 4) - 1,
                             .logit_bias = {{best.best[1].token, trial % 5 == 0 ? 3.0F : -3.0F}},
                             .seed = random()};
    const std::vector<token_id> before = {best.best[0].token, best.best[2].token, 7};
    every_nth constraint(1 + trial % 7);
    sampler chooser(std::move(options), 300);
    const token_id token = chooser.sample(row, before, &constraint);
    CHECK(constraint.allows(token));
    const std::optional<token_id> quick = chooser.sample(best, before, &constraint);
    CHECK(quick.value_or(token) == token);
    told += quick ? 1 : 0;
  }
  CHECK(told > trials / 4);
  CHECK(told < trials);
}

TEST_CASE("what the device has found of a row saves work, and never changes a choice") {
  std::mt19937 random(8);
  const auto one_of = [&](auto... values) { return std::array{values...}[random() % sizeof...(values)]; };
  int told_without_top_k = 0;
  for (int trial = 0; trial < 300; ++trial) {
    std::vector<float> row(1500);
    std::normal_distribution<float> spread(0, one_of(0.5F, 2.0F, 3.0F, 5.0F));
    for (float& logit : row) logit = trial % 4 == 0 ? std::round(spread(random)) : spread(random);
    const best_logits best = best_of(row);
    const sampling_options options{.temperature = one_of(0.5F, 1.0F, 1.0F, 1.5F),
                                   .top_k = one_of(0, 0, 0, 20, 100),
                                   .top_p = one_of(1.0F, 0.95F, 0.5F, 0.0F),
                                   .min_p = one_of(0.0F, 0.0F, 0.05F),
                                   .presence_penalty = one_of(0.0F, 0.0F, 4.0F),
                                   .seed = random()};
    every_nth constraint(one_of(1, 1, 2, 9));
    sampler chooser(options, 1500);
    for (std::vector<token_id> text; text.size() < 20;) {
      const token_id token = chooser.sample(row, text, &constraint);
      REQUIRE(chooser.sample(row, text, &constraint, &best) == token);
      const std::optional<token_id> quick = chooser.sample(best, text, &constraint);
      REQUIRE(quick.value_or(token) == token);
      told_without_top_k += quick && options.top_k == 0 ? 1 : 0;
      text.push_back(token);
    }
  }
  CHECK(told_without_top_k > 1500);
}

TEST_CASE("options out of range, and logits that are not numbers, are refused") {
  CHECK_THROWS_AS(sampler({.temperature = -1}, 4), usage_error);
  CHECK_THROWS_AS(sampler({.temperature = std::nanf("")}, 4), usage_error);
  CHECK_THROWS_AS(sampler({.logit_bias = {{4, 1}}}, 4), usage_error);
  CHECK_THROWS_AS(sampler({.logit_bias = {{0, -100}}}, 1), usage_error);
  CHECK_THROWS_AS(greedy({}, {std::nanf(""), std::nanf("")}, {}), error);
}

}  // namespace strata::detail
