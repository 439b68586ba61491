#include "engine/goldens.hpp"

#include <doctest/doctest.h>

#include <algorithm>

#include "strata/runtime/teacher_forcer.hpp"
#include "support/files.hpp"

namespace strata::test {
namespace {

void check_golden(const golden& model, const engine_options& options, logits_path path, std::size_t rows) {
  CAPTURE(model.name);
  any_engine engine = open_engine(model.model, options);
  const logit_rows actual = logits_of(engine, std::span(model.tokens).first(rows), path);
  REQUIRE(actual.size() == rows);
  const divergence kl = divergence_of(model.logits, actual);
  CHECK(kl.median <= model.median_limit);
  CHECK(kl.mean <= model.mean_limit);
}

}  // namespace

TEST_CASE("the engine has not fallen back on the CPU" * doctest::skip(!has_gpu)) {
  CHECK(!open_engine(all_goldens().front().model, test_options()).detail_runner().plan().device.is_host);
}

TEST_CASE("every architecture gives transformers' logits as a prompt") {
  REQUIRE(all_goldens().size() >= 13);
  for (const golden& model : all_goldens())
    check_golden(model, test_options(), logits_path::prompt, model.tokens.size());
}

TEST_CASE("every architecture gives transformers' logits token by token") {
  for (const golden& model : all_goldens())
    check_golden(model, test_options(), logits_path::decode, model.tokens.size());
}

TEST_CASE("an int8 KV cache stays within the same KL limits") {
  engine_options options = test_options();
  options.kv = kv_format::int8;
  for (const char* name : {"qwen4exp", "llama", "gpt-oss", "gemma4", "glm5-next"})
    for (const logits_path path : {logits_path::prompt, logits_path::decode})
      check_golden(golden_named(name), options, path, golden_named(name).tokens.size());
}

TEST_CASE("smoke: prefill and decode of a few tokens with a partial expert cache") {
  engine_options options = test_options();
  options.expert_cache = 12;
  for (const logits_path path : {logits_path::prompt, logits_path::decode})
    check_golden(golden_named("qwen4exp-mixed"), options, path, 6);
}

TEST_CASE("smoke: a few tokens of gpt-oss, Gemma 4 and GLM with a partial expert cache") {
  engine_options options = test_options();
  options.expert_cache = 12;
  for (const char* name : {"gpt-oss", "gemma4", "glm5-next"})
    for (const logits_path path : {logits_path::prompt, logits_path::decode})
      check_golden(golden_named(name), options, path, 3);
}

TEST_CASE("the draft layer gives llama.cpp's logits") {
  const golden& model = golden_named("qwen4exp");
  const logit_rows all = read_logits(data_path("models/mtp-qwen4exp.logits.npy"), model.logits[0].size());
  engine_options options = test_options();
  options.window_rows = 4;
  options.prompt_chunk = 16;
  options.draft_file = data_path("models/mtp-qwen4exp.gguf");

  // Use prefill and then decode windows of every size, to cover each path that fills the draft layer's KV
  // cache.
  const auto drafts_with = [&](draft_norm scope) {
    options.draft_norm_scope = scope;
    const any_engine engine = open_engine(model.model, options);
    detail::teacher_forcer runner(engine.detail_scheduler());
    const std::span tokens(model.tokens);
    runner.prefill(tokens.first(20), {});
    runner.prefill(tokens.subspan(20, 17), {});
    logit_rows expected;
    logit_rows actual;
    for (std::size_t at = 37, rows = 1; at + rows < tokens.size(); at += rows, rows = rows % 4 + 1) {
      runner.draft(tokens[at]);
      const std::span<const float> draft = runner.logits(0);
      actual.emplace_back(draft.begin(), draft.end());
      expected.push_back(all.at(at - 1));
      runner.draft(runner.best(0).best[0].token);
      runner.verify(tokens.subspan(at, rows), static_cast<int>(rows));
    }
    return divergence_of(expected, actual);
  };

  // The reference is llama.cpp, which also rounds, so the limits are doubled.
  const divergence as_llama_cpp = drafts_with(draft_norm::each_stream);
  CHECK(as_llama_cpp.median <= 2 * model.median_limit);
  CHECK(as_llama_cpp.mean <= 2 * model.mean_limit);
  CHECK(drafts_with(draft_norm::all_streams).mean > as_llama_cpp.mean);
}

TEST_CASE("a draft from a shortlist has its token's exact logit, and is among the best of the vocabulary") {
  const golden& model = golden_named("qwen4exp");
  engine_options options = test_options();
  options.window_rows = 2;
  options.draft_file = data_path("models/mtp-qwen4exp.gguf");
  const any_engine with_whole = open_engine(model.model, options);
  options.draft_vocabulary = 1;
  const any_engine with_reduced = open_engine(model.model, options);
  detail::teacher_forcer whole(with_whole.detail_scheduler());
  detail::teacher_forcer reduced(with_reduced.detail_scheduler());

  std::vector<double> shares_above;
  const std::span tokens(model.tokens);
  for (std::size_t end = 8; end < 100; end += 8) {
    for (detail::teacher_forcer* text : {&whole, &reduced}) {
      text->prefill(tokens.subspan(end - 8, 8));
      text->draft(tokens[end]);
    }
    const std::span<const float> logits = whole.logits(0);
    const detail::candidate drafted = reduced.best(0).best[0];
    CHECK(drafted.logit == doctest::Approx(logits[drafted.token]));
    const auto above =
        std::ranges::count_if(logits, [&](float logit) { return logit > logits[drafted.token]; });
    shares_above.push_back(static_cast<double>(above) / static_cast<double>(logits.size()));
  }
  // The few tokens of this model's shortlist would leave a fifth of the vocabulary above them by chance.
  std::ranges::sort(shares_above);
  CHECK(shares_above[shares_above.size() / 2] < 0.01);
}

}  // namespace strata::test
