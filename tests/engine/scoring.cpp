// Prompt scoring: the log-probability of each prompt token.

#include <algorithm>
#include <cmath>

#include "engine/jobs.hpp"
#include "strata/core/error.hpp"

namespace strata::test {
namespace {

/// At each position, the actual token and then the most likely ones.
using score_rows = std::vector<std::vector<std::pair<token_id, float>>>;

struct scored_prompt {
  std::shared_ptr<client> listener = std::make_shared<client>();
  std::shared_ptr<score_rows> rows = std::make_shared<score_rows>();
};

scored_prompt send_scoring(any_engine& engine, token_list prompt, int new_tokens = 0, int best = 3) {
  scored_prompt result;
  const auto record = [rows = result.rows](const detail::scored_token& actual,
                                           std::span<const detail::scored_token> likely) {
    rows->push_back({{actual.token, actual.log_probability}});
    for (const detail::scored_token& each : likely)
      rows->back().emplace_back(each.token, each.log_probability);
  };
  engine.detail_scheduler().add(std::make_unique<detail::task>(
      detail::job{.request = {.prompt = std::move(prompt), .max_new_tokens = new_tokens},
                  .listener = result.listener,
                  .log_probabilities = 0,
                  .cancelled = result.listener->cancelled,
                  .scoring = detail::prompt_scoring{best, record}},
      engine.detail_runner().model()));
  return result;
}

score_rows scores_of(any_engine& engine, token_list prompt) {
  const scored_prompt sent = send_scoring(engine, std::move(prompt));
  finish_all(engine);
  return *sent.rows;
}

double log_probability(const std::vector<float>& logits, token_id token) {
  double sum = 0;
  for (const float logit : logits) sum += std::exp(static_cast<double>(logit) - logits[token]);
  return -std::log(sum);
}

}  // namespace

TEST_CASE("scoring: a prompt's scores are those of transformers") {
  for (const char* name : {"qwen4exp", "llama", "granitemoe"}) {
    CAPTURE(name);
    const golden& model = golden_named(name);
    any_engine engine = open_engine(model.model, test_options());
    const score_rows scores = scores_of(engine, model.tokens);
    const logit_rows own = logits_of(engine, model.tokens, logits_path::prompt);
    REQUIRE(scores.size() == model.tokens.size() - 1);
    std::vector<double> errors;
    int unlikely = 0;
    for (std::size_t row = 0; row < scores.size(); ++row) {
      REQUIRE(scores[row].size() == 4);
      const token_id actual = model.tokens[row + 1];
      CHECK(scores[row][0].first == actual);
      CHECK(scores[row][1].first == std::ranges::max_element(own[row]) - own[row].begin());
      for (const auto& [token, score] : scores[row]) {
        CHECK(std::abs(score - log_probability(own[row], token)) < 1e-4);
        errors.push_back(std::abs(score - log_probability(model.logits[row], token)));
      }
      const auto better =
          std::ranges::count_if(own[row], [&](float each) { return each > own[row][actual]; });
      unlikely += better >= detail::max_candidates ? 1 : 0;
    }
    CHECK(unlikely > 0);
    // Small errors of standard deviation e in the logits make a KL divergence of e^2 / 2.
    std::ranges::sort(errors);
    CHECK(errors[errors.size() / 2] <= 2 * std::sqrt(2 * model.median_limit));
  }
}

TEST_CASE("scoring: scores depend on no chunk size, split, cached prefix or other request") {
  for (const char* name : {"qwen4exp", "llama"}) {
    CAPTURE(name);
    const golden& model = golden_named(name);
    const token_list prompt = tokens_from(model, 0, 150);
    any_engine plain = open_engine(model.model, test_options());
    const score_rows expected = scores_of(plain, prompt);
    any_engine fresh = open_engine(model.model, test_options());
    const auto reply = ask(fresh, {.prompt = prompt, .max_new_tokens = 5});
    const generation_request other{.prompt = tokens_from(model, 7, 9), .max_new_tokens = 60};
    const auto other_alone = ask(fresh, other);

    for (const int chunk : {5, 40}) {
      engine_options options = test_options();
      options.prompt_chunk = chunk;
      if (chunk == 40) options.layer_split = {1};
      any_engine engine = open_engine(model.model, options);
      engine.detail_scheduler().turns = {0, 0};
      ask(engine, {.prompt = prompt, .max_new_tokens = 1});
      const auto beside = send(engine, other);
      const scored_prompt scored = send_scoring(engine, prompt, 5);
      finish_all(engine);
      CHECK(*scored.rows == expected);
      CHECK(scored.listener->said == reply->said);
      CHECK(beside->said == other_alone->said);
    }
  }
}

TEST_CASE("scoring: a cancelled prefill is never continued by or for a job that scores") {
  const golden& model = golden_named("qwen4exp");
  const token_list prompt = tokens_from(model, 0, 200);
  any_engine engine = open_engine(model.model, test_options());

  const auto cancelled = send(engine, {.prompt = prompt});
  engine.detail_scheduler().step();
  *cancelled->cancelled = true;
  const scored_prompt partial = send_scoring(engine, prompt);
  while (partial.rows->empty() && engine.detail_scheduler().busy()) engine.detail_scheduler().step();
  *partial.listener->cancelled = true;
  CHECK(ask(engine, {.prompt = prompt, .max_new_tokens = 1})->reuse.reused == 0);

  score_rows whole = scores_of(engine, prompt);
  REQUIRE(whole.size() == 199);
  CHECK(partial.rows->size() == detail::max_scored_rows);
  whole.resize(partial.rows->size());
  CHECK(*partial.rows == whole);
}

TEST_CASE("scoring: a prompt may have from one token to the whole context") {
  const golden& model = golden_named("llama");
  engine_options options = test_options();
  options.max_context = 64;
  any_engine engine = open_engine(model.model, options);
  CHECK(scores_of(engine, {1}).empty());
  CHECK(scores_of(engine, tokens_from(model, 0, 64)).size() == 63);
  CHECK_THROWS_AS(send_scoring(engine, tokens_from(model, 0, 64), 1), usage_error);
  CHECK_THROWS_AS(send_scoring(engine, tokens_from(model, 0, 65)), usage_error);
  CHECK_THROWS_AS(send_scoring(engine, {1, 2}, 0, 21), usage_error);
}

}  // namespace strata::test
