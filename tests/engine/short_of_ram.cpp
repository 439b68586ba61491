// A lone client's conversation on a machine with little RAM for the prefix cache.

#include "engine/jobs.hpp"
#include "support/files.hpp"

namespace strata::test {
namespace {

/// Sends the conversation so far, and then adds the reply and some more tokens to it.
std::shared_ptr<client> take_turn(any_engine& engine, token_list& conversation) {
  std::shared_ptr<client> turn = ask(engine, {.prompt = conversation, .max_new_tokens = 3});
  conversation = turn->text_after(conversation);
  conversation.insert(conversation.end(), 6, 7);
  return turn;
}

}  // namespace

TEST_CASE("little RAM: the conversation on the device does not pile up checkpoints") {
  any_engine engine = open_engine(golden_named("qwen4exp").model, test_options());
  const detail::model_description& model = engine.detail_runner().model();
  detail::prefix_reuse& conversations = engine.detail_scheduler().conversations();
  conversations.configure({.ram_bytes = model.page_bytes + 6 * model.state_bytes, .least_free_ram = 0});
  token_list conversation{1, 2, 3};
  take_turn(engine, conversation);
  for (int turn = 0; turn < 10; ++turn)
    CHECK(take_turn(engine, conversation)->reuse.source == detail::reuse_source::device);
  CHECK(conversations.last("")->checkpoints.size() <= 6);
}

TEST_CASE("little RAM: a turn does not send its own conversation to the disk, which would free nothing") {
  const scratch_folder folder;
  std::uint64_t free = std::uint64_t{1} << 30;
  any_engine engine = open_engine(golden_named("qwen4exp").model, test_options());
  detail::prefix_reuse& conversations = engine.detail_scheduler().conversations();
  conversations.configure({.ram_bytes = free,
                           .least_free_ram = 0,
                           .folder = folder.path(),
                           .least_free_disk = 0,
                           .free_ram = [&] { return free; }});
  token_list conversation{1, 2, 3};
  take_turn(engine, conversation);
  // The snapshot alone holds its last, partly filled page, so lack more than that.
  const detail::model_description& model = engine.detail_runner().model();
  REQUIRE(model.state_bytes > model.page_bytes);
  free = 0;
  CHECK(take_turn(engine, conversation)->reuse.source == detail::reuse_source::device);
  CHECK(conversations.status().in_ram == 1);
  CHECK(conversations.status().on_disk == 0);
}

}  // namespace strata::test
