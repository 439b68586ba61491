// A token's logits do not depend on the drafts beside it, and reusing a prefix that is still on the device
// does not change a reply.

#include <doctest/doctest.h>

#include <random>

#include "engine/goldens.hpp"
#include "strata/runtime/teacher_forcer.hpp"
#include "support/files.hpp"

namespace strata::test {
namespace {

std::vector<float> copy_of(std::span<const float> row) { return {row.begin(), row.end()}; }

generation_request request_on(const golden& model, int prompt, int more) {
  return {.prompt = token_list(model.tokens.begin(), model.tokens.begin() + prompt), .max_new_tokens = more};
}

engine_options drafting_options(int rows, bool with_draft_layer) {
  engine_options options = test_options();
  options.window_rows = rows;
  options.expert_cache = 28;
  if (with_draft_layer) options.draft_file = data_path("models/mtp-qwen4exp.gguf");
  return options;
}

}  // namespace

TEST_CASE("a token has the same logits alone and in a window with rejected drafts") {
  for (const char* name : {"qwen4exp", "qwen3next", "granitemoe", "gpt-oss", "gemma4", "glm5-next"}) {
    const golden& model = golden_named(name);
    CAPTURE(model.name);
    engine_options options = test_options();
    options.window_rows = detail::max_window_rows;
    options.expert_cache = 6;
    any_engine engine = open_engine(model.model, options);
    const std::span tokens = std::span(model.tokens).first(90);
    const logit_rows alone = logits_of(engine, tokens, logits_path::decode);

    detail::teacher_forcer runner(engine.detail_scheduler());
    std::mt19937 random(1);
    logit_rows in_batch;
    while (in_batch.size() < tokens.size()) {
      token_list window(1 + random() % detail::max_window_rows);
      const std::size_t kept =
          std::min<std::size_t>(1 + random() % window.size(), tokens.size() - in_batch.size());
      for (std::size_t row = 0; row < window.size(); ++row)
        window[row] = row < kept ? tokens[in_batch.size() + row] : static_cast<token_id>(random() % 400);
      runner.verify(window, static_cast<int>(kept));
      for (std::size_t row = 0; row < kept; ++row)
        in_batch.push_back(copy_of(runner.logits(static_cast<int>(row))));
    }
    CHECK(first_difference(alone, in_batch) == -1);
  }
}

TEST_CASE("drafts change no token, greedy or sampled") {
  const golden& model = golden_named("qwen4exp");
  sampling_options repetitive{.temperature = 1, .seed = 3};
  for (const token_id token : {5, 6}) repetitive.logit_bias[token] = 30;
  const sampling_options samplings[] = {{}, {.temperature = 0.9F, .top_k = 20, .seed = 7}, repetitive};

  const auto replies_of = [&](const engine_options& options, generation_timings& sum) {
    any_engine engine = open_engine(model.model, options);
    std::vector<token_list> replies;
    for (const sampling_options& sampling : samplings) {
      generation_request request = request_on(model, 24, 70);
      request.sampling = sampling;
      const generation reply = engine.generate(request);
      replies.push_back(reply.tokens);
      sum.drafted += reply.timings.drafted;
      sum.accepted += reply.timings.accepted;
    }
    return replies;
  };

  generation_timings plain;
  const std::vector<token_list> expected = replies_of(drafting_options(1, false), plain);
  CHECK(plain.drafted == 0);
  for (const auto& [rows, with_draft_layer] : {std::pair{2, true}, {8, true}, {4, false}}) {
    INFO(rows, " tokens per window, draft layer ", with_draft_layer);
    generation_timings drafting;
    CHECK(replies_of(drafting_options(rows, with_draft_layer), drafting) == expected);
    CHECK(drafting.accepted > 0);
    CHECK(drafting.accepted < drafting.drafted);
  }
}

TEST_CASE("prefill in several parts equals prefill in one, across a KV page boundary") {
  for (const char* name : {"qwen4exp", "llama", "gpt-oss", "gemma4", "glm5-next"}) {
    const golden& model = golden_named(name);
    token_list tokens;
    while (tokens.size() < 270) tokens.push_back(model.tokens[tokens.size() % model.tokens.size()]);
    any_engine engine = open_engine(model.model, test_options());
    const logit_rows whole = logits_of(engine, tokens, logits_path::prompt);

    detail::teacher_forcer runner(engine.detail_scheduler());
    logit_rows in_parts;
    for (const std::size_t rows : {1, 2, 66, 185, 16})
      runner.prefill(std::span(tokens).subspan(in_parts.size(), rows),
                     [&](auto row) { in_parts.push_back(copy_of(row)); });
    CHECK(first_difference(whole, in_parts) == -1);
  }
}

TEST_CASE("a second turn prefills only its new tokens, with or without drafts") {
  const golden& model = golden_named("qwen4exp");
  const auto second_reply = [&](const engine_options& options) {
    any_engine engine = open_engine(model.model, options);
    generation_request request = request_on(model, 30, 12);
    const token_list first = engine.generate(request).tokens;
    request.prompt.insert(request.prompt.end(), first.begin(), first.end());
    request.prompt.insert(request.prompt.end(), {9, 8, 7});
    const generation second = engine.generate(request);
    CHECK(second.timings.reused_tokens == 30 + 11);
    CHECK(second.timings.prompt_tokens == 1 + 3);
    return second.tokens;
  };
  CHECK(second_reply(drafting_options(4, true)) == second_reply(drafting_options(1, false)));
}

TEST_CASE("an edited conversation gets the answer of a fresh one") {
  for (const auto& [name, reused] : {std::pair{"llama", 20}, {"qwen35", 0}}) {
    const golden& model = golden_named(name);
    generation_request edited = request_on(model, 30, 10);
    edited.prompt[20] += 1;
    any_engine engine = open_engine(model.model, test_options());
    engine.generate(request_on(model, 30, 10));
    const generation reply = engine.generate(edited);
    CHECK(reply.timings.reused_tokens == reused);
    CHECK(reply.tokens == open_engine(model.model, test_options()).generate(edited).tokens);
  }
}

}  // namespace strata::test
