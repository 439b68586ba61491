// The laws for gpt-oss, Gemma 4 and GLM, in conversations long enough for sliding layers' rings to wrap.

#include <doctest/doctest.h>

#include "engine/jobs.hpp"
#include "strata/runtime/model_runner.hpp"
#include "strata/runtime/teacher_forcer.hpp"
#include "support/files.hpp"

namespace strata::test {
namespace {

constexpr const char* families[] = {"gpt-oss", "gemma4", "glm5-next"};

/// The tiny models' rings hold 512 positions.
constexpr int ring = 2 * detail::page_positions;

engine_options plain_options() {
  engine_options options = test_options();
  options.max_context = 2 * ring;
  return options;
}

/// With drafts by prompt lookup, batching, a small expert cache, and prefill chunks that straddle pages.
engine_options busy_options(std::vector<int> split) {
  engine_options options = plain_options();
  options.window_rows = 4;
  options.batch = 3;
  options.expert_cache = 12;
  options.prompt_chunk = 150;
  options.layer_split = std::move(split);
  if (has_gpu) options.vram_limit = std::uint64_t{4} << 30;
  return options;
}

/// The reply is biased to repeat itself, so that prompt lookup has drafts to offer.
generation_request request_of(const golden& model, int first, int length) {
  return {.prompt = tokens_from(model, first, length),
          .max_new_tokens = 30,
          .sampling = {.temperature = 1, .logit_bias = {{5, 30}, {6, 29}}, .seed = 3}};
}

}  // namespace

TEST_CASE("sliding layers take no KV pages, and their state does not grow with the context") {
  // gpt-oss has two layers of each kind, with two KV heads of 64 in fp16.
  constexpr std::size_t position_bytes = std::size_t{2} * 2 * 2 * 64 * 2;
  const any_engine engine = open_engine(golden_named("gpt-oss").model, plain_options());
  const detail::model_description& model = engine.detail_runner().model();
  CHECK(model.page_bytes == detail::page_positions * position_bytes);
  CHECK(model.state_bytes == ring * position_bytes);
}

TEST_CASE("rejected drafts around the end of a sliding ring change no bit") {
  constexpr int first = ring - 12, last = ring + 12;
  for (const char* name : families) {
    const golden& model = golden_named(name);
    CAPTURE(model.name);
    engine_options options = plain_options();
    options.window_rows = detail::max_window_rows;
    const token_list tokens = tokens_from(model, 0, last);
    // Each window has two tokens that are kept, and then `rejected` that are not.
    const auto logits_with = [&](int rejected) {
      const any_engine engine = open_engine(model.model, options);
      detail::teacher_forcer runner(engine.detail_scheduler());
      runner.prefill(std::span(tokens).first(first));
      logit_rows rows;
      for (int at = first; at < last; at += 2) {
        token_list window{tokens[at], tokens[at + 1]};
        window.resize(2 + rejected, 17);
        runner.verify(window, 2);
        for (const int row : {0, 1}) {
          const std::span<const float> logits = runner.logits(row);
          rows.emplace_back(logits.begin(), logits.end());
        }
      }
      return rows;
    };
    CHECK(first_difference(logits_with(0), logits_with(detail::max_window_rows - 2)) == -1);
  }
}

TEST_CASE("batched requests with drafts cross the end of a sliding ring with the same bits as alone") {
  for (const char* name : families) {
    const golden& model = golden_named(name);
    const generation_request requests[] = {request_of(model, 0, ring - 14), request_of(model, 9, ring + 90),
                                           request_of(model, 20, 7)};
    any_engine alone = open_engine(model.model, plain_options());
    std::vector<std::shared_ptr<client>> expected;
    for (const generation_request& request : requests) expected.push_back(ask(alone, request));

    for (const std::vector<int>& split : {std::vector<int>{}, {1}}) {
      INFO(model.name, " with ", split.size(), " splits");
      any_engine engine = open_engine(model.model, busy_options(split));
      std::vector<std::shared_ptr<client>> clients;
      for (const generation_request& request : requests) clients.push_back(send(engine, request));
      finish_all(engine);
      for (std::size_t i = 0; i < clients.size(); ++i) CHECK(clients[i]->said == expected[i]->said);
    }
  }
}

TEST_CASE("each family's conversation resumes identically from RAM and from disk") {
  for (const char* name : families) {
    const golden& model = golden_named(name);
    CAPTURE(model.name);
    const scratch_folder folder;
    const auto open_with_folder = [&](std::vector<int> split) {
      any_engine engine = open_engine(model.model, busy_options(std::move(split)));
      engine.detail_scheduler().conversations().configure({.folder = folder / "conversations"});
      return engine;
    };
    const generation_request first = request_of(model, 0, ring + 20);
    generation_request next = first;
    any_engine uninterrupted = open_engine(model.model, plain_options());
    next.prompt = ask(uninterrupted, first)->text_after(first.prompt);
    next.prompt.insert(next.prompt.end(), {9, 8, 7});
    const auto expected = ask(uninterrupted, next);
    const auto check_resumed = [&](any_engine& engine, detail::reuse_source source) {
      const auto resumed = ask(engine, next);
      CHECK(resumed->reuse.source == source);
      CHECK(resumed->reuse.reused == ring + 20 + 29);
      CHECK(resumed->said == expected->said);
    };

    any_engine interrupted = open_engine(model.model, plain_options());
    ask(interrupted, first);
    ask(interrupted, request_of(model, 7, 40));
    check_resumed(interrupted, detail::reuse_source::ram);
    {
      any_engine stopped = open_with_folder({});
      ask(stopped, first);
    }
    any_engine restarted = open_with_folder({2});
    check_resumed(restarted, detail::reuse_source::disk);
  }
}

TEST_CASE("KV offload changes no bit of latent attention") {
  const golden& model = golden_named("glm5-next");
  engine_options options = plain_options();
  any_engine resident = open_engine(model.model, options);
  options.kv_resident = 1;
  any_engine offloaded = open_engine(model.model, options);
  REQUIRE(offloaded.detail_runner().model().shape.attention.offload.end > 0);
  const generation_request request = request_of(model, 0, ring + 60);
  CHECK(ask(offloaded, request)->said == ask(resident, request)->said);
}

TEST_CASE("biases and scales reach the experts under every storage policy") {
  for (const char* name : families) {
    const golden& model = golden_named(name);
    const std::span tokens = std::span(model.tokens).first(30);
    any_engine ample = open_engine(model.model, test_options());
    for (const logits_path path : {logits_path::prompt, logits_path::decode}) {
      const logit_rows expected = logits_of(ample, tokens, path);
      for (const storage_kind storage : {storage_kind::unbuffered, storage_kind::cached_overlapped}) {
        INFO(model.name, ", storage ", static_cast<int>(storage));
        engine_options options = test_options();
        options.storage = storage;
        options.ram_budget = ample.detail_runner().plan().expert_bytes / 5;
        options.expert_cache = 8;
        any_engine engine = open_engine(model.model, options);
        CHECK(first_difference(expected, logits_of(engine, tokens, path)) == -1);
      }
    }
  }
}

}  // namespace strata::test
