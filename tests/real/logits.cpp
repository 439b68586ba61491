#include <doctest/doctest.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "strata/any_engine.hpp"
#include "strata/hub/resolve.hpp"
#include "strata/text/model_text.hpp"
#include "support/files.hpp"

namespace strata::test {
namespace {

/// KL(golden || engine), with both renormalised over the golden's likeliest tokens.
double divergence(const std::vector<token_id>& likeliest, const std::vector<double>& expected,
                  std::span<const float> logits) {
  double expected_mass = 0;
  double actual_mass = 0;
  double sum = 0;
  for (std::size_t i = 0; i < likeliest.size(); ++i) {
    const double actual = logits[likeliest[i]] - logits[likeliest[0]];
    expected_mass += std::exp(expected[i]);
    actual_mass += std::exp(actual);
    sum += std::exp(expected[i]) * (expected[i] - actual);
  }
  return sum / expected_mass + std::log(actual_mass / expected_mass);
}

void check_model(const std::string& name) {
  const auto golden = nlohmann::json::parse(read_file(data_path("trained/" + name + ".json")));
  const auto model = detail::resolve_model("hf:" + golden.at("model").get<std::string>(), {});
  any_engine engine = open_engine(model, {.max_context = 512});

  const auto& forced = golden.at("forced");
  auto tokens = forced.at("ids").get<std::vector<token_id>>();
  tokens.pop_back();
  for (const logits_path path : {logits_path::prompt, logits_path::decode}) {
    std::size_t rows = 0;
    double sum = 0;
    engine.logits(tokens, path, [&](std::span<const float> row) {
      sum += divergence(forced.at("top_ids").at(rows), forced.at("top_logprobs").at(rows), row);
      ++rows;
    });
    REQUIRE(rows == tokens.size());
    CHECK(sum / static_cast<double>(rows) <=
          1.5 * golden.at("llama_cpp").at("Q8_0").at("mean_kl").get<double>());
  }

  // Greedy decoding may diverge from transformers' only at a token where its top two were nearly tied.
  for (const auto& chat : golden.at("chats")) {
    const auto expected = chat.at("greedy_ids").get<std::vector<token_id>>();
    const generation reply =
        engine.generate({.prompt = chat.at("ids"), .max_new_tokens = static_cast<int>(expected.size())});
    const std::size_t agreed = std::ranges::mismatch(expected, reply.tokens).in1 - expected.begin();
    CHECK((agreed == expected.size() || chat.at("margins").at(agreed).get<double>() < 0.5));
  }
}

}  // namespace

TEST_CASE("Granite at Q8_0 is about as close to transformers as llama.cpp is") { check_model("granite"); }
TEST_CASE("SmolLM2 at Q8_0 is about as close to transformers as llama.cpp is") { check_model("smollm2"); }

TEST_CASE("a presence penalty does not keep SmolLM2 from naming the prompt's variable") {
  const auto model = detail::resolve_model("hf:HuggingFaceTB/SmolLM2-135M-Instruct", {});
  const model_text text(model);
  any_engine engine = open_engine(model, {.max_context = 512});
  const generation reply = engine.generate({.prompt = text.vocabulary().encode("x = 5\ny = x\nprint("),
                                            .max_new_tokens = 1,
                                            .sampling = {.presence_penalty = 1.5F}});
  CHECK(text.vocabulary().decode(reply.tokens) == "y");
}

}  // namespace strata::test
