// Batching, layer splits and scheduling (queueing, preemption, cancellation) never change a request's output.

#include <doctest/doctest.h>

#include <thread>

#include "engine/jobs.hpp"
#include "strata/core/error.hpp"
#include "strata/serve/service.hpp"
#include "support/files.hpp"

namespace strata::test {
namespace {

using replies = std::vector<std::vector<std::pair<token_id, float>>>;

engine_options batching_options(std::vector<int> split = {}) {
  engine_options options = test_options();
  options.window_rows = 4;
  options.expert_cache = 40;
  options.batch = 8;
  options.layer_split = std::move(split);
  options.draft_file = data_path("models/mtp-qwen4exp.gguf");
  if (has_gpu) options.vram_limit = std::uint64_t{4} << 30;
  return options;
}

/// Eight requests of different lengths, one of which crosses a KV page boundary. Half are biased to repeat
/// themselves, so that their drafts are often accepted.
std::vector<generation_request> eight_requests() {
  std::vector<generation_request> requests;
  for (int index = 0; index < 8; ++index) {
    generation_request request{
        .prompt = tokens_from(golden_named("qwen4exp"), 11 * index, index == 2 ? 245 : 9 + 4 * index),
        .max_new_tokens = 18 + 3 * index,
        .sampling = {.temperature = 0.9F, .top_k = 20, .seed = 1U + index}};
    if (index % 2 == 0) request.sampling.logit_bias = {{5, 30}, {6, 28.5F}};
    requests.push_back(std::move(request));
  }
  return requests;
}

const replies& replies_alone() {
  static const replies alone = [] {
    any_engine engine = open_engine(golden_named("qwen4exp").model, test_options());
    replies each;
    for (const generation_request& request : eight_requests()) each.push_back(ask(engine, request)->said);
    return each;
  }();
  return alone;
}

/// Runs the eight requests concurrently, submitting them two scheduler steps apart.
replies replies_together(any_engine& engine, std::size_t* most_running = nullptr) {
  detail::scheduler& jobs = engine.detail_scheduler();
  std::vector<std::shared_ptr<client>> clients;
  for (const generation_request& request : eight_requests()) {
    clients.push_back(send(engine, request));
    jobs.step();
    jobs.step();
  }
  while (jobs.busy()) {
    if (most_running) *most_running = std::max(*most_running, jobs.status().running.size());
    jobs.step();
  }
  replies each;
  for (const auto& one : clients) each.push_back(one->said);
  return each;
}

}  // namespace

TEST_CASE("eight requests batched with drafts each get the same bits as when run alone") {
  for (const std::vector<int>& split : {std::vector<int>{}, {2}, {1, 2, 3}}) {
    INFO(split.size(), " splits");
    any_engine engine = open_engine(golden_named("qwen4exp").model, batching_options(split));
    std::size_t most_running = 0;
    CHECK(replies_together(engine, &most_running) == replies_alone());
    CHECK(most_running > 2);
    const detail::work_totals totals = engine.detail_scheduler().status().totals;
    CHECK(totals.accepted > 0);
    CHECK(totals.windows + totals.accepted < totals.new_tokens - 8);
  }
}

TEST_CASE("a batch gets the same bits when the CPU and the GPU divide its experts" *
          doctest::skip(!has_gpu)) {
  engine_options options = batching_options();
  options.storage = storage_kind::resident;
  options.pcie_fraction = 0.45;
  options.detail_divisible_bytes = 0;
  any_engine engine = open_engine(golden_named("qwen4exp").model, options);
  CHECK(replies_together(engine) == replies_alone());
}

TEST_CASE("windows started early on a layer split change no bit, whether kept or discarded") {
  for (const std::vector<int>& split : {std::vector<int>{2}, {1, 2, 3}})
    for (const pipelining early : {pipelining::off, pipelining::on}) {
      INFO(split.size(), " splits");
      engine_options options = batching_options(split);
      options.pipeline_windows = early;
      any_engine engine = open_engine(golden_named("qwen4exp").model, options);
      CHECK(replies_together(engine) == replies_alone());
      for (const int index : {4, 5, 6})
        CHECK(ask(engine, eight_requests()[index])->said == replies_alone()[index]);
      const detail::work_totals totals = engine.detail_scheduler().status().totals;
      CHECK((totals.windows_discarded > 0) == (early == pipelining::on));
      CHECK((totals.windows_early > totals.windows_discarded) == (early == pipelining::on));
    }
}

TEST_CASE("a layer split gives the same logits as a single stage") {
  for (const char* name : {"qwen4exp", "llama", "qwen35moe", "gpt-oss", "gemma4", "glm5-next"}) {
    const golden& model = golden_named(name);
    CAPTURE(model.name);
    engine_options options = test_options();
    any_engine whole = open_engine(model.model, options);
    options.layer_split = {1};
    options.prompt_chunk = 24;
    any_engine split = open_engine(model.model, options);
    for (const logits_path path : {logits_path::prompt, logits_path::decode})
      CHECK(first_difference(logits_of(whole, model.tokens, path), logits_of(split, model.tokens, path)) ==
            -1);
  }
}

TEST_CASE("replicas share one storage, run at once, and give the same bits") {
  const golden& model = golden_named("qwen4exp");
  any_engine first = open_engine(model.model, batching_options());
  any_engine second = detail::open_replica(first.detail_runner().store(), model.model, batching_options());
  CHECK(first.detail_runner().store() == second.detail_runner().store());
  replies of_second;
  std::thread other([&] { of_second = replies_together(second); });
  CHECK(replies_together(first) == replies_alone());
  other.join();
  CHECK(of_second == replies_alone());
}

TEST_CASE("per-request routing does not change the output of other requests") {
  any_engine engine = open_engine(golden_named("qwen4exp").model, batching_options());
  generation_request lossy = eight_requests()[7];
  lossy.routing.emplace().skipping.first_rank = 1;
  const auto with_own_routing = send(engine, lossy);
  CHECK(replies_together(engine) == replies_alone());
  CHECK(with_own_routing->result.value_or(generation{}).counters.decode.skipped > 0);
}

TEST_CASE("requests beyond the batch size are queued, and a queued request can be cancelled") {
  engine_options options = batching_options();
  options.batch = 2;
  any_engine engine = open_engine(golden_named("qwen4exp").model, options);
  std::vector<std::shared_ptr<client>> clients;
  for (const int index : {0, 1, 3, 4}) clients.push_back(send(engine, eight_requests()[index]));
  *clients[2]->cancelled = true;
  for (detail::scheduler& jobs = engine.detail_scheduler(); jobs.busy(); jobs.step())
    REQUIRE(jobs.status().running.size() <= 2);
  CHECK(clients[2]->result.value_or(generation{}).finish == finish_reason::cancelled);
  CHECK(clients[2]->said.empty());
  CHECK(clients[3]->said == replies_alone()[4]);
}

TEST_CASE("a short prefill preempts a long one without changing either output") {
  engine_options options = batching_options();
  options.prompt_chunk = 16;
  any_engine engine = open_engine(golden_named("qwen4exp").model, options);
  const auto longer = send(engine, eight_requests()[2]);
  while (longer->progress < 30) engine.detail_scheduler().step();
  const auto shorter = send(engine, eight_requests()[1]);
  while (shorter->said.empty()) engine.detail_scheduler().step();
  CHECK(longer->said.empty());
  finish_all(engine);
  CHECK(longer->said == replies_alone()[2]);
  CHECK(shorter->said == replies_alone()[1]);
}

TEST_CASE("cancelling during prefill stops the work at once, and a retry resumes it") {
  engine_options options = batching_options();
  options.prompt_chunk = 16;
  any_engine engine = open_engine(golden_named("qwen4exp").model, options);
  engine.detail_scheduler().retry_wait_seconds = 1e9;  // Never expires, however slow the back end.
  const auto first = send(engine, eight_requests()[2]);
  while (first->progress < 120) engine.detail_scheduler().step();
  *first->cancelled = true;
  engine.detail_scheduler().step();
  CHECK_FALSE(engine.detail_scheduler().busy());
  SUBCASE("at once") {}
  SUBCASE("after a short request") { CHECK(ask(engine, eight_requests()[0])->said == replies_alone()[0]); }
  const auto retry = ask(engine, eight_requests()[2]);
  CHECK(retry->reuse.reused == first->progress);
  CHECK(retry->said == replies_alone()[2]);
}

TEST_CASE("an invalid layer split is refused, naming the setting to change") {
  const auto open_with = [](std::vector<int> split, std::size_t cards) {
    engine_options options = test_options();
    options.layer_split = std::move(split);
    options.cards.resize(cards);
    open_engine(golden_named("qwen4exp").model, options);
  };
  CHECK_THROWS_WITH_AS(open_with({2, 2}, 0), doctest::Contains("layer_split"), usage_error);
  CHECK_THROWS_WITH_AS(open_with({400}, 2), doctest::Contains("layer_split"), usage_error);
  CHECK_THROWS_WITH_AS(open_with({1}, 3), doctest::Contains("cards"), usage_error);
  CHECK_THROWS_WITH_AS(open_with({}, 8), doctest::Contains("cards"), usage_error);
}

TEST_CASE("prefill gives the same bits when decode changes the expert cache between its chunks") {
  engine_options options = batching_options();
  options.expert_cache = 16;
  options.prompt_chunk = 16;
  const generation_request decoding{.prompt = tokens_from(golden_named("qwen4exp"), 5, 9),
                                    .max_new_tokens = 250,
                                    .sampling = {.temperature = 2, .seed = 1}};
  any_engine engine = open_engine(golden_named("qwen4exp").model, options);
  engine.detail_scheduler().turns = {0, 0};
  const auto neighbour = send(engine, decoding);
  while (neighbour->said.empty()) engine.detail_scheduler().step();
  const auto prefilling = send(engine, eight_requests()[2]);
  while (prefilling->said.empty()) engine.detail_scheduler().step();
  CHECK(neighbour->said.size() > 20);
  finish_all(engine);
  CHECK(prefilling->said == replies_alone()[2]);
}

}  // namespace strata::test
