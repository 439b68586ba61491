// KV offload never changes the output: it does not matter which KV pages are in RAM.

#include <doctest/doctest.h>

#include "engine/jobs.hpp"
#include "support/files.hpp"

namespace strata::test {
namespace {

any_engine open_offloading(std::optional<int> resident, std::vector<int> split = {},
                           kv_format kv = kv_format::fp16) {
  engine_options options = test_options();
  options.max_context = 1280;
  options.kv = kv;
  options.kv_resident = resident;
  options.window_rows = 3;
  options.batch = 2;
  options.expert_cache = 20;
  options.prompt_chunk = 200;
  options.layer_split = std::move(split);
  options.draft_file = data_path("models/mtp-qwen4exp.gguf");
  return open_engine(golden_named("qwen4exp").model, options);
}

/// A request whose prompt almost fills `pages` KV pages, so that its reply crosses into the next page.
generation_request story(int first, int pages) {
  return {.prompt = tokens_from(golden_named("qwen4exp"), first, 256 * pages - 6),
          .max_new_tokens = 12,
          .boundaries = {300, 256 * pages - 20}};
}

}  // namespace

TEST_CASE("KV offload changes no bit of a fresh or a resumed conversation") {
  generation_request edited = story(0, 3);
  edited.prompt[400] += 1;
  for (const kv_format kv : {kv_format::fp16, kv_format::int8}) {
    any_engine whole = open_offloading({}, {}, kv);
    any_engine offloading =
        open_offloading(256, kv == kv_format::int8 ? std::vector{3} : std::vector<int>{}, kv);
    CHECK(whole.detail_runner().plan().kv_offload_bytes == 0);
    CHECK(offloading.detail_runner().plan().kv_offload_bytes ==
          4 * offloading.detail_runner().model().page_bytes);
    // A different conversation, and then an edit, overwrite offloaded pages whose blocks the device has
    // cached.
    for (const auto& [request, reused] :
         {std::pair{story(0, 3), 0}, {story(7, 2), 0}, {story(0, 3), 748}, {edited, 300}}) {
      const auto answered = ask(offloading, request);
      CHECK(answered->reuse.reused >= reused);
      CHECK(answered->said == ask(whole, request)->said);
    }
  }
}

TEST_CASE("requests share the RAM for offloaded KV pages, and wait when it is full") {
  any_engine whole = open_offloading({});
  any_engine offloading = open_offloading(256);
  const std::vector requests{story(0, 2), story(5, 2), story(9, 3)};
  std::vector<std::shared_ptr<client>> clients;
  clients.reserve(requests.size());
  for (const generation_request& request : requests) clients.push_back(send(offloading, request));
  finish_all(offloading);
  for (std::size_t i = 0; i < requests.size(); ++i) CHECK(clients[i]->said == ask(whole, requests[i])->said);
}

TEST_CASE("dense attention never offloads its KV cache") {
  engine_options options = test_options();
  options.max_context = 1024;
  options.kv_resident = 256;
  CHECK(open_engine(golden_named("llama").model, options).detail_runner().plan().kv_offload_bytes == 0);
}

}  // namespace strata::test
