// The draft layer attends to the whole text, so its KV cache needs an entry for every token, even where
// nothing was drafted. A missing entry never shows in the output. It only lowers the acceptance rate, so
// these tests compare the draft layer's logits.

#include "engine/jobs.hpp"
#include "strata/runtime/teacher_forcer.hpp"
#include "support/files.hpp"

namespace strata::test {
namespace {

any_engine drafting_engine(int window_rows, int batch, std::vector<int> split = {}) {
  engine_options options = test_options();
  options.batch = batch;
  options.window_rows = window_rows;
  options.layer_split = std::move(split);
  options.pipeline_windows = pipelining::on;
  options.draft_file = data_path("models/mtp-qwen4exp.gguf");
  if (has_gpu) options.vram_limit = std::uint64_t{4} << 30;
  return open_engine(golden_named("qwen4exp").model, options);
}

/// A request whose reply repeats one token, so that drafts are accepted.
generation_request short_request(int index, int new_tokens) {
  return {.prompt = tokens_from(golden_named("qwen4exp"), 7 * index, 4),
          .max_new_tokens = new_tokens,
          .sampling = {.logit_bias = {{5, 30}}}};
}

logit_rows as_rows(std::span<const float> logits) { return {{logits.begin(), logits.end()}}; }

/// Returns the draft layer's logits after `text`, resuming from the cached conversation that lacks only its
/// last token.
logit_rows draft_from_store(any_engine& engine, std::span<const token_id> text) {
  detail::scheduler& jobs = engine.detail_scheduler();
  jobs.forget();
  detail::reuse_report reuse;
  const std::unique_ptr<detail::sequence> resumed = jobs.conversations().resume(text, {}, reuse);
  REQUIRE(reuse.reused == std::ssize(text) - 1);
  const detail::sequence_window last{resumed.get(), text.last(1)};
  detail::decode_pipeline(jobs.runner()).draft({&last, 1}, 0, {});
  return as_rows(jobs.runner().last().output().logits(0));
}

/// Returns the same logits by teacher forcing with a draft before every token, which is the path that
/// goldens.cpp checks against llama.cpp.
logit_rows draft_by_hand(any_engine& engine, std::span<const token_id> text, std::size_t prompt_tokens) {
  detail::teacher_forcer runner(engine.detail_scheduler());
  runner.prefill(text.first(prompt_tokens));
  for (std::size_t at = prompt_tokens; at + 1 < text.size(); ++at) {
    runner.draft(text[at]);
    runner.verify(text.subspan(at, 1), 1);
  }
  runner.draft(text.back());
  return as_rows(runner.logits(0));
}

void check_remembered(any_engine& engine, const generation_request& request, const client& answered) {
  const token_list text = answered.text_after(request.prompt);
  const logit_rows actual = draft_from_store(engine, text);
  CHECK(first_difference(actual, draft_by_hand(engine, text, request.prompt.size())) == -1);
}

}  // namespace

TEST_CASE("the draft layer's KV cache has a reply's last tokens, after which nothing is drafted") {
  any_engine engine = drafting_engine(4, 1);
  for (int new_tokens = 2; new_tokens < 8; ++new_tokens) {
    CAPTURE(new_tokens);
    const generation_request request = short_request(new_tokens, new_tokens);
    check_remembered(engine, request, *ask(engine, request));
  }
}

TEST_CASE("the draft layer's KV cache has the tokens of batches too large for drafts") {
  constexpr int crowd = detail::max_decode_rows;
  any_engine engine = drafting_engine(2, crowd);
  engine.detail_scheduler().turns.decode_seconds = 0;  // All jobs prefill before any ends.
  std::vector<std::shared_ptr<client>> clients(crowd);
  for (int index = 0; index < crowd; ++index) clients[index] = send(engine, short_request(index, 8));
  finish_all(engine);
  for (const int index : {0, crowd - 1}) check_remembered(engine, short_request(index, 8), *clients[index]);
}

TEST_CASE("the draft layer's KV cache has the edited token that follows a restored checkpoint") {
  const golden& model = golden_named("qwen4exp");
  any_engine engine = drafting_engine(4, 1);
  generation_request request{.prompt = tokens_from(model, 0, 5), .max_new_tokens = 1, .boundaries = {2}};
  ask(engine, request);
  request.prompt[2] = request.prompt[3];
  const auto edited = ask(engine, request);
  REQUIRE(edited->reuse.reused == 2);
  REQUIRE(edited->said.size() == 1);
  const token_list text = edited->text_after(request.prompt);
  const logit_rows actual = draft_from_store(engine, text);
  // One token went through decode in one run and prefill in the other, so they may round differently.
  CHECK(divergence_of(draft_by_hand(engine, text, request.prompt.size()), actual).mean <= model.median_limit);
}

TEST_CASE("the draft layer's KV cache has a one-token window that precedes an early window") {
  any_engine engine = drafting_engine(2, 1, {2});
  for (int new_tokens = 6; new_tokens < 12; ++new_tokens) {
    CAPTURE(new_tokens);
    const generation_request request = short_request(new_tokens, new_tokens);
    check_remembered(engine, request, *ask(engine, request));
  }
  const detail::work_totals totals = engine.detail_scheduler().status().totals;
  CHECK(totals.windows_early > totals.windows_discarded);
}

}  // namespace strata::test
