// The laws while the GPU, its driver and the host all work concurrently. The GPU is simulated.

#include <doctest/doctest.h>

#include "engine/decode_fixture.hpp"
#include "engine/pictures.hpp"
#include "engine/simulated_gpu.hpp"
#include "strata/engine.hpp"
#include "support/files.hpp"

namespace strata::test {
namespace {

constexpr std::uint64_t never = UINT64_MAX;

/// Pretends that every other expert is on the drive, and fails when told to.
struct half_on_drive : storage::resident {
  using resident::resident;

  static bool ready(expert_id id) { return id.index % 2 == 0; }
  expert_lease take(expert_id id, read_purpose why) {
    if (why == read_purpose::decode && !ready(id)) {
      if (reads++ == failing_read) throw error("the drive is gone");
      const detail::expert_mailbox& mailbox = *simulated_gpu::last_mailbox;
      if (mailbox.planned != mailbox.posted) ++reads_before_plan;
    }
    return resident::take(id, why);
  }

  static inline int reads, reads_before_plan, failing_read;
};

struct small_gpu : decode_fixture {
  small_gpu() : decode_fixture(40) {
    options.device = device_kind::cpu;
    any_engine uncached = open_engine(model.model, options);
    expected = logits_of(uncached, tokens, logits_path::decode);
    options.expert_cache = uncached.detail_runner().plan().experts / 2;
    options.pcie_fraction = 0.5;
    simulated_gpu::polls_per_copy = 3;
    simulated_gpu::waits_per_timeout = simulated_gpu::pinnable = never;
    simulated_gpu::timeouts = 0;
    half_on_drive::reads = half_on_drive::reads_before_plan = 0;
    half_on_drive::failing_read = -1;
  }

  template <class Storage = storage::resident>
  any_engine open() const {
    return engine<Storage, routing::exact, simulated_gpu>(model.model, options);
  }
};

}  // namespace

TEST_CASE_FIXTURE(small_gpu, "prefetches that arrive late, or only after the step, change no logit") {
  for (const step_mode steps : {step_mode::recorded, step_mode::segmented}) {
    for (const std::uint64_t polls_per_copy : {std::uint64_t{3}, never}) {
      INFO("steps ", static_cast<int>(steps), ", polls per copy ", polls_per_copy);
      options.steps = steps;
      simulated_gpu::polls_per_copy = polls_per_copy;
      any_engine engine = open();
      CHECK(is_exact(engine));
      CHECK(counters.decode.prefetched > 0);
      CHECK(counters.decode.pcie > 0);
      CHECK(counters.decode.cpu > 0);
    }
  }
}

TEST_CASE_FIXTURE(small_gpu, "layers stop waiting for prefetches that have stalled, with the same logits") {
  simulated_gpu::polls_per_copy = never;
  const auto awaited_prefetches = [&] {
    any_engine engine = open();
    CHECK(is_exact(engine));
    return counters.decode.prefetched;
  };
  const std::uint64_t with_fixed_share = awaited_prefetches();
  options.pcie_fraction.reset();
  CHECK(2 * awaited_prefetches() < with_fixed_share);
}

TEST_CASE_FIXTURE(small_gpu, "graph steps with drafts and a batch give the same bits as plain steps") {
  const generation_request requests[] = {
      {.prompt = tokens_from(model, 0, 24), .max_new_tokens = 40},
      {.prompt = tokens_from(model, 50, 9),
       .max_new_tokens = 30,
       .sampling = {.temperature = 1, .logit_bias = {{5, 30}, {6, 30}}, .seed = 3}}};
  any_engine plain = open_engine(model.model, options);
  SUBCASE("with no timeouts") {}
  SUBCASE("with timeouts now and then") { simulated_gpu::waits_per_timeout = 13; }
  SUBCASE("with every step timing out") { simulated_gpu::waits_per_timeout = 1; }
  options.window_rows = 4;
  options.batch = 2;
  options.draft_file = data_path("models/mtp-qwen4exp.gguf");
  any_engine engine = open();
  const std::shared_ptr<client> clients[] = {send(engine, requests[0]), send(engine, requests[1])};
  finish_all(engine);
  CHECK(clients[0]->said == ask(plain, requests[0])->said);
  CHECK(clients[1]->said == ask(plain, requests[1])->said);
  CHECK(clients[1]->result.value_or(generation{}).timings.accepted > 0);
  CHECK((simulated_gpu::timeouts > 0) == (simulated_gpu::waits_per_timeout != never));
  // The engine falls back to segmented steps.
  if (simulated_gpu::waits_per_timeout == 1) CHECK(simulated_gpu::timeouts < 12);
}

TEST_CASE_FIXTURE(small_gpu, "steps of a pipelined split that time out are redone with the same bits") {
  const generation_request request{
      .prompt = tokens_from(model, 50, 9),
      .max_new_tokens = 60,
      .sampling = {.temperature = 1, .logit_bias = {{5, 30}, {6, 30}}, .seed = 3}};
  any_engine plain = open_engine(model.model, options);
  options.window_rows = 4;
  options.draft_file = data_path("models/mtp-qwen4exp.gguf");
  options.layer_split = {2};
  options.pipeline_windows = pipelining::on;
  simulated_gpu::waits_per_timeout = 7;
  any_engine engine = open();
  CHECK(ask(engine, request)->said == ask(plain, request)->said);
  CHECK(simulated_gpu::timeouts > 3);
}

TEST_CASE_FIXTURE(small_gpu,
                  "a step that times out in one stage changes no logit, in that stage or the next") {
  options.layer_split = {2};
  simulated_gpu::waits_per_timeout = 5;
  any_engine engine = open();
  CHECK(is_exact(engine));
  CHECK(counters.timed_out_steps > 3);
  CHECK(counters.timed_out_steps == simulated_gpu::timeouts);
}

TEST_CASE_FIXTURE(small_gpu, "pictures: copying the tower's parts while others run changes no logit") {
  const vision_golden& seeing = vision_goldens().front();
  options.mmproj_file = seeing.tower;
  any_engine plain = open_engine(seeing.model, options);
  any_engine copying = engine<storage::resident, routing::exact, simulated_gpu>(seeing.model, options);
  for (const logits_path path : {logits_path::prompt, logits_path::decode})
    CHECK(first_difference(seeing.logits_on(plain, path), seeing.logits_on(copying, path)) == -1);
}

TEST_CASE_FIXTURE(small_gpu, "pinning only some of the experts changes no logit") {
  const token_list prompt = tokens_from(model, 0, 150);
  any_engine plain = open_engine(model.model, options);
  const logit_rows prefilled = logits_of(plain, prompt, logits_path::prompt);
  options.pcie_fraction.reset();
  options.expert_cache = plain.detail_runner().plan().experts / 4;
  for (const int percent : {0, 40}) {
    for (const int chunk : {0, 32}) {
      for (const std::uint64_t polls_per_copy : {std::uint64_t{3}, never}) {
        INFO(percent, "% pinned, chunk ", chunk, ", polls per copy ", polls_per_copy);
        simulated_gpu::pinnable = plain.detail_runner().plan().expert_bytes * percent / 100;
        simulated_gpu::polls_per_copy = polls_per_copy;
        options.prompt_chunk = chunk;
        any_engine engine = open();
        CHECK(first_difference(prefilled, logits_of(engine, prompt, logits_path::prompt)) == -1);
        CHECK(is_exact(engine));
        CHECK(counters.decode.fill_bytes > 0);
      }
    }
  }
}

TEST_CASE_FIXTURE(small_gpu, "the GPU gets its fetch list before the host waits for the disk") {
  simulated_gpu::polls_per_copy = never;
  any_engine engine = open<half_on_drive>();
  CHECK(is_exact(engine));
  CHECK(half_on_drive::reads > 0);
  CHECK(half_on_drive::reads_before_plan == 0);
}

TEST_CASE_FIXTURE(small_gpu, "a read that fails releases a waiting device, and changes no later answer") {
  any_engine engine = open<half_on_drive>();
  for (const int reads : {0, 3, 7}) {
    half_on_drive::failing_read = half_on_drive::reads + reads;
    CHECK_THROWS_WITH(is_exact(engine), "the drive is gone");
    CHECK(is_exact(engine));
  }
}

TEST_CASE_FIXTURE(small_gpu,
                  "an eviction policy that throws releases a waiting GPU, and changes no later answer") {
  int calls_left = -1;
  options.eviction = [&](const routed_tokens& routed, std::span<float> scores) {
    if (calls_left-- == 0) throw error("the policy failed");
    for (const std::int32_t expert : routed.experts) ++scores[expert];
  };
  any_engine engine = open();
  for (const int calls : {0, 3, 9}) {
    calls_left = calls;
    CHECK_THROWS_WITH(is_exact(engine), "the policy failed");
    CHECK(is_exact(engine));
  }
}

}  // namespace strata::test
