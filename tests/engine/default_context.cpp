// The default context, and replies that outgrow the KV memory that was reserved for them.

#include <cstring>

#include "engine/jobs.hpp"
#include "strata/backends.hpp"
#include "strata/core/error.hpp"
#include "strata/core/sizes.hpp"
#include "support/files.hpp"

namespace strata::test {
namespace {

using detail::gib, detail::mib;

constexpr int least_default = 32768;
constexpr int trained_length = 262144;

/// A copy of a golden model whose file claims a longer trained length.
struct long_model {
  explicit long_model(const std::string& name) {
    std::string bytes = read_file(golden_named(name).model);
    const std::string key = name + ".context_length";
    std::memcpy(&bytes.at(bytes.find(key) + key.size() + sizeof(std::uint32_t)), &trained_length,
                sizeof trained_length);
    write_file(path, bytes);
  }

  detail::engine_plan plan(const engine_options& options, const detail::device_info& device,
                           std::uint64_t ram) const {
    const detail::opened_card card{{}, device};
    return detail::plan_engine(detail::describe_model(path, options), options, {&card, 1}, ram,
                               detail::backend_sizes::of<backends::cpu>(), nullptr);
  }

  scratch_folder folder;
  std::filesystem::path path = folder / "long.gguf";
};

/// Returns an engine whose KV pool holds only one whole context, and which reserves one page for each job.
any_engine crowded_engine(const golden& model, engine_options options) {
  options.max_context = 8 * detail::page_positions;
  options.batch = 3;
  any_engine engine = open_engine(model.model, options);
  // Admission reads the pool's size from the plan, and the arena has its own copy.
  for (const detail::stage_plan& stage : engine.detail_runner().plan().stages)
    const_cast<detail::stage_plan&>(stage)
        .memory.pool_bytes =  // NOLINT(cppcoreguidelines-pro-type-const-cast)
        detail::page_pool::bytes_for(stage.model, 3, 8);
  engine.detail_scheduler().usual_context = detail::page_positions;
  return engine;
}

}  // namespace

TEST_CASE("context: the default grows with the memory, and takes nothing from short conversations") {
  for (const char* name : {"qwen4exp", "llama"}) {
    const long_model model(name);
    for (const bool on_host : {false, true}) {
      int between = 0, context = 0;
      for (std::uint64_t bytes = 16 * mib; bytes <= 32 * gib; bytes += bytes / 4) {
        CAPTURE(name);
        CAPTURE(on_host);
        CAPTURE(bytes);
        const detail::device_info device{.is_host = on_host, .total_bytes = bytes, .free_bytes = bytes};
        engine_options options{.batch = 0, .max_context = least_default};
        if (!on_host) options.vram_limit = bytes;
        const std::uint64_t ram = on_host ? bytes : 8 * gib;
        detail::engine_plan fixed;
        try {
          fixed = model.plan(options, device, ram);
        } catch (const error&) {
          continue;
        }
        CHECK(fixed.model.context == least_default);
        options.max_context = 0;
        const detail::engine_plan grown = model.plan(options, device, ram);
        context = grown.model.context;
        between += context > least_default && context < trained_length ? 1 : 0;
        CHECK(context >= least_default);
        CHECK(grown.stages.front().model.context == context);
        CHECK(grown.kv_bytes <= grown.pool_bytes);
        CHECK(grown.device_bytes() + (on_host ? grown.pinned_bytes : 0) <= bytes);
        CHECK(grown.batch == fixed.batch);
        CHECK(grown.pool_bytes / fixed.kv_bytes >= fixed.pool_bytes / fixed.kv_bytes);
        CHECK(grown.slots == fixed.slots);
        CHECK(grown.complete == fixed.complete);
        CHECK(grown.kv_offload_bytes == 0);
        CHECK(grown.store.ram_bytes == fixed.store.ram_bytes);
        CHECK(grown.model.rope_frequencies == fixed.model.rope_frequencies);
      }
      CHECK(between > 0);
      CHECK(context == trained_length);
    }
  }
}

TEST_CASE("context: a lengthened default gives the same tokens, and opens what the old default stored") {
  const long_model model("qwen4exp");
  engine_options options = test_options();
  options.batch = 4;
  options.max_context = least_default;
  any_engine fixed = open_engine(model.path, options);
  options.max_context = 0;
  any_engine grown = open_engine(model.path, options);
  CHECK(grown.context_length() > least_default);
  CHECK(grown.detail_runner().format() == fixed.detail_runner().format());

  generation_request request{.prompt = golden_named("qwen4exp").tokens, .max_new_tokens = 8};
  request.prompt = ask(fixed, request)->text_after(request.prompt);
  grown.detail_scheduler().conversations().configure({.ram_bytes = 64 * mib, .least_free_ram = 0});
  grown.detail_scheduler().conversations().offer(fixed.detail_scheduler().conversations().last(""));
  const auto resumed = ask(grown, request);
  CHECK(resumed->reuse.source == detail::reuse_source::ram);
  CHECK(resumed->said == ask(fixed, request)->said);

  // Replies without a limit could each fill the context, and yet they run together.
  for (int first = 0; first < 4; ++first) send(grown, {.prompt = {first}});
  for (int step = 0; step < 100; ++step) grown.detail_scheduler().step();
  CHECK(grown.detail_scheduler().status().running.size() == 4);
  grown.detail_scheduler().cancel_all();
  finish_all(grown);
}

TEST_CASE("context: replies that outgrow the KV pool together are swapped out, and change no token") {
  for (const char* name : {"qwen4exp", "llama"}) {
    CAPTURE(name);
    const golden& model = golden_named(name);
    engine_options options = test_options();
    options.window_rows = 4;
    if (model.name == "llama") options.layer_split = {1};
    if (model.name == "qwen4exp") options.draft_file = data_path("models/mtp-qwen4exp.gguf");
    any_engine engine = crowded_engine(model, options);
    std::vector<generation_request> requests;
    std::vector<std::shared_ptr<client>> together;
    for (int index = 0; index < 3; ++index) {
      requests.push_back({.prompt = tokens_from(model, 11 * index, 20 + index),
                          .max_new_tokens = 3 * detail::page_positions});
      together.push_back(send(engine, requests.back()));
    }
    detail::scheduler& jobs = engine.detail_scheduler();
    while (jobs.status().queued > 0) jobs.step();
    CHECK(jobs.status().running.size() == 3);
    int most_queued = 0;
    for (; jobs.busy(); jobs.step()) most_queued = std::max(most_queued, jobs.status().queued);
    CHECK(most_queued > 0);

    options.max_context = 8 * detail::page_positions;
    any_engine alone = open_engine(model.model, options);
    for (int index = 0; index < 3; ++index) CHECK(together[index]->said == ask(alone, requests[index])->said);
  }
}

TEST_CASE("context: without RAM to swap to, the shortest reply ends and the others go on") {
  const golden& model = golden_named("llama");
  any_engine engine = crowded_engine(model, test_options());
  engine.detail_scheduler().conversations().configure({.free_ram = [] { return std::uint64_t{0}; }});
  constexpr int wanted = 5 * detail::page_positions;
  const auto first = send(engine, {.prompt = tokens_from(model, 0, 20), .max_new_tokens = wanted});
  const auto second = send(engine, {.prompt = tokens_from(model, 5, 20), .max_new_tokens = wanted});
  finish_all(engine);
  const auto [fewer, more] = std::minmax({first->said.size(), second->said.size()});
  CHECK(more == wanted);
  CHECK(fewer < wanted);
  CHECK(fewer > 2 * detail::page_positions);
}

}  // namespace strata::test
