// A conversation resumed from the prefix cache gives the same bits as an uninterrupted one.

#include <doctest/doctest.h>

#include "engine/jobs.hpp"
#include "support/files.hpp"

namespace strata::test {
namespace {

engine_options options_for(const golden& model, std::vector<int> split = {}) {
  engine_options options = test_options();
  options.window_rows = 3;
  options.expert_cache = 20;
  options.prompt_chunk = 96;
  options.layer_split = std::move(split);
  if (model.name == "qwen4exp") options.draft_file = data_path("models/mtp-qwen4exp.gguf");
  return options;
}

generation_request conversation_of(const golden& model, int first = 0) {
  return {
      .prompt = tokens_from(model, first, 300), .max_new_tokens = 6, .boundaries = {41, 96, 256, 259, 297}};
}

generation_request with_next_turn(generation_request request, const client& answered) {
  request.prompt = answered.text_after(request.prompt);
  request.prompt.insert(request.prompt.end(), {9, 8, 7});
  return request;
}

}  // namespace

TEST_CASE("an edited turn is prefilled from the last boundary before it, and equals a fresh run") {
  for (const auto& [name, split] : {std::pair<const char*, std::vector<int>>{"qwen4exp", {}},
                                    {"qwen4exp", {1, 3}},
                                    {"qwen35", {}},
                                    {"gpt-oss", {}},
                                    {"gemma4", {2}},
                                    {"glm5-next", {1}},
                                    {"llama", {}}}) {
    const golden& model = golden_named(name);
    INFO(model.name, " with ", split.size(), " splits");
    any_engine engine = open_engine(model.model, options_for(model, split));
    const auto first = ask(engine, conversation_of(model));
    const auto again = ask(engine, conversation_of(model));
    CHECK(again->reuse.reused >= 297);
    CHECK(again->said == first->said);

    for (const auto& [edit, boundary] : {std::pair{270, 259}, {257, 256}, {60, 41}}) {
      generation_request edited = conversation_of(model);
      edited.prompt[edit] += 1;
      const auto resumed = ask(engine, edited);
      CHECK(resumed->reuse.shared == edit);
      CHECK(resumed->reuse.reused == (model.name == "llama" ? edit : boundary));
      any_engine fresh = open_engine(model.model, test_options());
      edited.boundaries.clear();
      CHECK(resumed->said == ask(fresh, edited)->said);
    }
  }
}

TEST_CASE("a conversation resumes identically from the device, RAM, and disk with another split") {
  const golden& model = golden_named("qwen4exp");
  const scratch_folder folder;
  const auto open_with_folder = [&](std::vector<int> split) {
    any_engine engine = open_engine(model.model, options_for(model, std::move(split)));
    engine.detail_scheduler().conversations().configure({.folder = folder / "conversations"});
    return engine;
  };

  any_engine uninterrupted = open_engine(model.model, options_for(model));
  const generation_request next =
      with_next_turn(conversation_of(model), *ask(uninterrupted, conversation_of(model)));
  const auto expected = ask(uninterrupted, next);
  CHECK(expected->reuse.source == detail::reuse_source::device);
  CHECK(expected->reuse.reused == 305);

  any_engine interrupted = open_engine(model.model, options_for(model));
  ask(interrupted, conversation_of(model));
  ask(interrupted, conversation_of(model, 7));
  const auto from_ram = ask(interrupted, next);
  CHECK(from_ram->reuse.source == detail::reuse_source::ram);
  CHECK(from_ram->reuse.reused == 305);
  CHECK(from_ram->said == expected->said);

  {
    any_engine stopped = open_with_folder({});
    ask(stopped, conversation_of(model));
  }
  any_engine restarted = open_with_folder({2});
  const auto from_disk = ask(restarted, next);
  CHECK(from_disk->reuse.source == detail::reuse_source::disk);
  CHECK(from_disk->reuse.reused == 305);
  CHECK(from_disk->said == expected->said);
}

TEST_CASE("a reply generated with per-request lossy routing is never reused as a prefix") {
  const golden& model = golden_named("qwen4exp");
  any_engine engine = open_engine(model.model, options_for(model));
  generation_request lossy = conversation_of(model);
  lossy.routing.emplace().skipping.first_rank = 1;
  const generation_request next = with_next_turn(conversation_of(model), *ask(engine, lossy));
  const auto resumed = ask(engine, next);
  CHECK(resumed->reuse.reused == 297);
  any_engine fresh = open_engine(model.model, test_options());
  CHECK(resumed->said == ask(fresh, next)->said);
}

TEST_CASE("a saved KV page holds nothing of the conversation that had the page before") {
  const golden& model = golden_named("qwen4exp");
  for (const auto& [resident, length] : {std::pair{512, 10}, {1, 266}}) {
    engine_options options = test_options();
    options.kv_resident = resident;
    const auto last_page_after = [&, tokens = length](int earlier_start) {
      any_engine engine = open_engine(model.model, options);
      ask(engine, {.prompt = tokens_from(model, earlier_start, 500), .max_new_tokens = 1});
      ask(engine, {.prompt = tokens_from(model, 7, tokens), .max_new_tokens = 1});
      const auto saved = engine.detail_scheduler().conversations().last("");
      const std::span<const std::byte> page = saved->pages.back()->bytes();
      return std::vector(page.begin(), page.end());
    };
    CAPTURE(resident);
    const std::vector one = last_page_after(20), other = last_page_after(30);
    CHECK(std::ranges::mismatch(one, other).in1 - one.begin() == std::ssize(one));
  }
}

TEST_CASE("requests that arrive together prefill their shared prefix once") {
  const golden& model = golden_named("qwen4exp");
  engine_options options = options_for(model);
  options.batch = 4;
  any_engine engine = open_engine(model.model, options);
  generation_request other = conversation_of(model);
  other.prompt[280] += 1;
  send(engine, conversation_of(model));
  const auto second = send(engine, other);
  finish_all(engine);
  CHECK(second->reuse.reused == 259);
}

}  // namespace strata::test
