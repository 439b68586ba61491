// Short prompts that are queued together share one prefill, which changes no request's output.

#include <doctest/doctest.h>

#include <algorithm>

#include "engine/jobs.hpp"
#include "support/files.hpp"

namespace strata::test::batched_prefill {
namespace {

using client_list = std::vector<std::shared_ptr<client>>;

engine_options options_for(const golden& model, std::vector<int> split = {}) {
  engine_options options = test_options();
  options.window_rows = 4;
  options.batch = 4;
  options.layer_split = std::move(split);
  if (model.name == "qwen4exp") {
    options.expert_cache = 40;
    options.draft_file = data_path("models/mtp-qwen4exp.gguf");
  }
  if (has_gpu) options.vram_limit = std::uint64_t{4} << 30;
  return options;
}

generation_request request_for(token_list prompt) {
  return {.prompt = std::move(prompt), .max_new_tokens = 6, .sampling = {.temperature = 0.9F, .seed = 3}};
}

std::vector<generation_request> three_requests(const golden& model) {
  return {request_for(tokens_from(model, 0, 40)), request_for(tokens_from(model, 7, 1)),
          request_for(tokens_from(model, 19, 23))};
}

/// Queues the requests at once, and takes the scheduler's first step.
client_list start_all(any_engine& engine, const std::vector<generation_request>& requests) {
  client_list clients;
  for (const generation_request& request : requests) clients.push_back(send(engine, request));
  engine.detail_scheduler().step();
  return clients;
}

std::ptrdiff_t in_prefill(any_engine& engine) {
  return std::ranges::count_if(engine.detail_scheduler().status().running,
                               [](const auto& each) { return !each.decoding; });
}

}  // namespace

TEST_CASE("prompts that share a prefill get the same bits as alone, and so do their next turns") {
  for (const char* name : {"qwen4exp", "llama", "gpt-oss", "glm5-next"}) {
    for (const std::vector<int>& split : {std::vector<int>{}, {1}}) {
      INFO(name, ", ", split.size(), " splits");
      const golden& model = golden_named(name);
      any_engine alone = open_engine(model.model, options_for(model));
      any_engine together = open_engine(model.model, options_for(model, split));
      for (any_engine* each : {&alone, &together}) each->detail_scheduler().conversations().configure({});
      std::vector<generation_request> requests = three_requests(model);
      for (int turn = 0; turn < 2; ++turn) {
        const client_list clients = start_all(together, requests);
        CHECK(in_prefill(together) == 3);
        finish_all(together);
        for (std::size_t index = 0; index < requests.size(); ++index) {
          const std::shared_ptr<client> expected = ask(alone, requests[index]);
          CHECK(clients[index]->said == expected->said);
          CHECK(clients[index]->reuse.reused == expected->reuse.reused);
          CHECK((clients[index]->reuse.reused > 0) == (turn > 0));
          token_list next = expected->text_after(requests[index].prompt);
          std::ranges::copy(tokens_from(model, 3, 5), std::back_inserter(next));
          requests[index].prompt = std::move(next);
        }
      }
    }
  }
}

TEST_CASE("a prompt that can reuse another's prefill waits for it") {
  const golden& model = golden_named("llama");
  any_engine engine = open_engine(model.model, options_for(model));
  engine.detail_scheduler().conversations().configure({});
  const client_list clients =
      start_all(engine, {request_for(tokens_from(model, 0, 60)), request_for(tokens_from(model, 0, 70))});
  CHECK(in_prefill(engine) == 1);
  finish_all(engine);
  CHECK(clients[1]->reuse.reused >= 60);
}

TEST_CASE("a long prompt does not join a prefill on the strength of a prefix that only the first can reuse") {
  const golden& model = golden_named("llama");
  engine_options options = options_for(model);
  options.prompt_chunk = 64;
  any_engine engine = open_engine(model.model, options);
  engine.detail_scheduler().conversations().configure({.ram_bytes = 0});
  const token_list start = tokens_from(model, 0, 200);
  const generation_request next = request_for(ask(engine, request_for(start))->text_after(start));
  const client_list clients = start_all(engine, {next, next});
  CHECK(engine.detail_scheduler().status().running.size() == 1);
  finish_all(engine);
  CHECK(clients[0]->reuse.reused >= 200);
}

TEST_CASE("a batched prefill goes on for the requests that are not cancelled, and ends with the last") {
  const golden& model = golden_named("qwen4exp");
  any_engine engine = open_engine(model.model, options_for(model));
  const std::vector<generation_request> requests = three_requests(model);

  client_list clients = start_all(engine, requests);
  for (const auto& each : clients) *each->cancelled = true;
  engine.detail_scheduler().step();
  CHECK_FALSE(engine.detail_scheduler().busy());

  clients = start_all(engine, requests);
  *clients[0]->cancelled = true;
  finish_all(engine);
  CHECK(clients[0]->said.empty());
  CHECK(clients[0]->result.value_or(generation{}).finish == finish_reason::cancelled);
  any_engine alone = open_engine(model.model, options_for(model));
  for (const std::size_t index : {1, 2}) CHECK(clients[index]->said == ask(alone, requests[index])->said);
}

}  // namespace strata::test::batched_prefill
