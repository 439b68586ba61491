// Stop conditions, refusal of bad requests and settings, and recovery from failures.

#include <doctest/doctest.h>

#include <algorithm>

#include "engine/goldens.hpp"
#include "strata/core/error.hpp"
#include "strata/runtime/model_runner.hpp"
#include "support/files.hpp"

namespace strata::test {

using doctest::Contains;

TEST_CASE("a reply may fill the context to its last position, with drafts on") {
  engine_options options = test_options();
  options.max_context = 256;
  options.window_rows = 4;
  options.draft_file = data_path("models/mtp-qwen4exp.gguf");
  any_engine engine = open_engine(golden_named("qwen4exp").model, options);
  for (const int prompt : {254, 255, 247}) {
    const generation reply = engine.generate({.prompt = token_list(prompt, 5)});
    CHECK(reply.tokens.size() == 256 - prompt);
    CHECK(reply.finish == finish_reason::length);
  }
  CHECK_THROWS_WITH_AS(engine.generate({.prompt = token_list(256, 5)}), Contains("max_context"), usage_error);
}

TEST_CASE("a stop token and the callback each end a reply") {
  const golden& model = golden_named("llama");
  any_engine engine = open_engine(model.model, test_options());
  generation_request request{.prompt = model.tokens, .max_new_tokens = 6};
  const token_list all = engine.generate(request).tokens;
  REQUIRE(all.size() == 6);
  CHECK(all[0] == std::ranges::max_element(model.logits.back()) - model.logits.back().begin());

  int calls = 0;
  const generation cancelled = engine.generate(request, [&](token_id) { return ++calls < 3; });
  CHECK(cancelled.finish == finish_reason::cancelled);
  CHECK(cancelled.tokens == token_list(all.begin(), all.begin() + 3));

  request.stop_tokens = {all[4]};
  const generation stopped = engine.generate(request);
  CHECK(stopped.finish == finish_reason::stop);
  CHECK(stopped.tokens == token_list(all.begin(), std::ranges::find(all, all[4])));
}

TEST_CASE("bad requests are refused") {
  any_engine engine = open_engine(golden_named("llama").model, test_options());
  CHECK_THROWS_WITH_AS(engine.generate({}), Contains("empty"), usage_error);
  CHECK_THROWS_WITH_AS(engine.generate({.prompt = {1, 512}}), Contains("0 to 511"), usage_error);
  CHECK_THROWS_WITH_AS(engine.generate({.prompt = {-1}}), Contains("0 to 511"), usage_error);
  CHECK_THROWS_WITH_AS(engine.generate({.prompt = {1}, .sampling = {.top_p = 2}}), Contains("top-p"),
                       usage_error);
}

TEST_CASE("what cannot fit is refused at the start, with the setting to change") {
  const golden& model = golden_named("qwen4exp");
  engine_options options = test_options();
  options.ram_limit = 1 << 20;
  CHECK_THROWS_WITH_AS(open_engine(model.model, options), Contains("ram_limit"), error);
  options = test_options();
  options.max_context = 1 << 20;
  CHECK_THROWS_WITH_AS(open_engine(model.model, options), Contains("max_context"), usage_error);
  options = test_options();
  options.window_rows = 2;
  options.draft_file = golden_named("llama").model;
  CHECK_THROWS_WITH_AS(open_engine(model.model, options), Contains("draft_file"), error);
  CHECK_THROWS_WITH_AS(open_engine(data_path("models/mtp-qwen4exp.gguf")), Contains("draft layer"), error);
}

TEST_CASE("at the lowest memory limit, prefill and KV pages borrow cache slots and change no token") {
  const golden& model = golden_named("qwen4exp");
  engine_options options = test_options();
  options.expert_cache = 48;
  options.storage = storage_kind::mmap;
  token_list tokens;
  while (tokens.size() < 500) tokens.push_back(model.tokens[tokens.size() % model.tokens.size()]);
  any_engine roomy = open_engine(model.model, options);
  const generation_request request{.prompt = tokens};
  const token_list expected = roomy.generate(request).tokens;

  std::optional<std::uint64_t>& limit = has_gpu ? options.vram_limit : options.ram_limit;
  std::uint64_t refused = 0;
  std::uint64_t accepted = std::uint64_t{4} << 30;
  while (accepted - refused > 65536) {
    limit = (refused + accepted) / 2;
    try {
      open_engine(model.model, options);
      accepted = *limit;
    } catch (const error&) {
      refused = *limit;
    }
  }
  limit = accepted;
  any_engine tight = open_engine(model.model, options);
  const detail::memory_plan& plan = tight.detail_runner().plan();
  CHECK(plan.arena_bytes < roomy.detail_runner().plan().arena_bytes);
  CHECK(plan.cache_offset + plan.cache_bytes <= plan.arena_bytes);
  CHECK(tight.generate(request).tokens == expected);
}

TEST_CASE("a truncated model file fails one request, and the engine works once it is restored") {
  const golden& model = golden_named("qwen35moe");
  const scratch_folder folder;
  const std::string bytes = read_file(model.model);
  write_file(folder / "model.gguf", bytes);
  engine_options options = test_options();
  options.storage = storage_kind::resident;
  options.expert_cache = 8;
  any_engine engine = open_engine(folder / "model.gguf", options);
  const generation_request request{.prompt = model.tokens, .max_new_tokens = 8};
  const token_list expected = engine.generate(request).tokens;

  const auto cut = [&](token_id) {
    std::filesystem::resize_file(folder / "model.gguf", 100);
    return true;
  };
  CHECK_THROWS_WITH_AS(engine.generate(request, cut), Contains("model.gguf"), error);
  write_file(folder / "model.gguf", bytes);
  CHECK(engine.generate(request).tokens == expected);
}

TEST_CASE("lossy routing misses less and stays near the exact answer") {
  const golden& model = golden_named("qwen4exp");
  engine_options options = test_options();
  options.expert_cache = 36;
  options.routing.emplace();
  const auto run = [&](engine_counters& counters) {
    any_engine engine = open_engine(model.model, options);
    return divergence_of(
        model.logits, logits_of(engine, std::span(model.tokens).first(48), logits_path::decode, &counters));
  };
  engine_counters exact;
  CHECK(run(exact).mean <= model.mean_limit);
  CHECK(exact.decode.skipped == 0);

  options.routing->skipping.first_rank = 3;
  options.routing->scoring.bonus = 0.5F;
  engine_counters lossy;
  const double kl = run(lossy).mean;
  CHECK(kl > model.mean_limit);
  CHECK(kl < 0.5);
  CHECK(lossy.decode.skipped > 0);
  CHECK(lossy.decode.cache > exact.decode.cache);
}

}  // namespace strata::test
