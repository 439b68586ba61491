// Placement, batching and resuming change no answer about pictures, and caches know pictures by their
// content.

#include <doctest/doctest.h>

#include "engine/jobs.hpp"
#include "engine/pictures.hpp"
#include "strata/backends.hpp"
#include "support/files.hpp"

namespace strata::test {
namespace {

const vision_golden& flash_next() { return vision_goldens().front(); }

engine_options drafting_options(std::vector<int> split = {}) {
  engine_options options = flash_next().options();
  options.window_rows = 4;
  options.expert_cache = 20;
  options.prompt_chunk = 16;
  options.layer_split = std::move(split);
  options.draft_file = data_path("models/mtp-qwen4exp.gguf");
  if (has_gpu) options.vram_limit = std::uint64_t{4} << 30;
  return options;
}

/// The golden's prompt, up to the marker that ends its second picture. The reply thus starts within a block
/// of the indexer that starts in the picture.
generation_request question() {
  const vision_golden& model = flash_next();
  const int end = model.images[1].position + model.images[1].picture->tokens() + 1;
  return {.prompt = tokens_from(model, 0, end),
          .max_new_tokens = 12,
          .boundaries = {5, end - 1},
          .images = model.images};
}

std::shared_ptr<const image> with_one_bit_changed(const image& picture) {
  std::vector<std::uint8_t> rgb(picture.rgb().begin(), picture.rgb().end());
  rgb.back() ^= 0x80;
  return std::make_shared<image>(picture.width(), picture.height(), std::move(rgb));
}

auto said_alone(generation_request request) {
  any_engine fresh = open_engine(flash_next().model, flash_next().options());
  request.boundaries.clear();
  return ask(fresh, request)->said;
}

int encoded_for(const client& answered) {
  return answered.result.value_or(generation{}).timings.encoded_images;
}

}  // namespace

TEST_CASE("pictures: the cache, threads, chunks and a layer split change no bit") {
  const vision_golden& model = flash_next();
  any_engine plain = open_engine(model.model, model.options());
  engine_options cached = model.options();
  cached.expert_cache = 12;
  cached.threads = 2;
  cached.prompt_chunk = 7;
  engine_options roomy = drafting_options({1, 3});
  roomy.image_tokens = 300;
  for (const engine_options& options : {cached, roomy}) {
    any_engine engine = open_engine(model.model, options);
    for (const logits_path path : {logits_path::prompt, logits_path::decode})
      CHECK(first_difference(model.logits_on(plain, path), model.logits_on(engine, path)) == -1);
  }
}

TEST_CASE("pictures: drafts and a batch with other pictures and plain text change no reply") {
  std::vector<generation_request> requests(3, question());
  requests[1].images.pop_back();
  requests[2].images.clear();
  for (generation_request& request : requests)
    request.sampling = {.temperature = 1, .logit_bias = {{5, 30}, {6, 28.5F}}, .seed = 3};
  for (const std::vector<int>& split : {std::vector<int>{}, {2}}) {
    engine_options options = drafting_options(split);
    options.batch = 3;
    any_engine engine = open_engine(flash_next().model, options);
    const std::shared_ptr<client> clients[] = {send(engine, requests[0]), send(engine, requests[1]),
                                               send(engine, requests[2])};
    finish_all(engine);
    for (int index = 0; index < 3; ++index) CHECK(clients[index]->said == said_alone(requests[index]));
    CHECK(engine.detail_scheduler().status().totals.accepted > 0);
  }
}

TEST_CASE("pictures: a next turn resumes identically from the device, RAM and disk, and encodes nothing") {
  const scratch_folder folder;
  const auto open_with_folder = [&](std::vector<int> split) {
    any_engine engine = open_engine(flash_next().model, drafting_options(std::move(split)));
    engine.detail_scheduler().conversations().configure(
        {.least_tokens = 1, .folder = folder / "conversations"});
    return engine;
  };
  generation_request next = question();
  std::vector<std::shared_ptr<client>> resumed;
  {
    any_engine engine = open_engine(flash_next().model, drafting_options());
    const auto first = ask(engine, question());
    CHECK(encoded_for(*first) == 2);
    next.prompt = first->text_after(next.prompt);
    next.prompt.insert(next.prompt.end(), {9, 8, 7});
    resumed.push_back(ask(engine, next));
  }
  {
    any_engine engine = open_with_folder({});
    ask(engine, question());
    ask(engine, {.prompt = {1, 2, 3}, .max_new_tokens = 1});
    resumed.push_back(ask(engine, next));
  }
  any_engine restarted = open_with_folder({2});
  resumed.push_back(ask(restarted, next));

  using enum detail::reuse_source;
  for (int index = 0; const auto source : {device, ram, disk}) {
    CAPTURE(index);
    const client& each = *resumed[index++];
    CHECK(each.reuse.source == source);
    CHECK(each.reuse.reused >= question().boundaries.back());
    CHECK(encoded_for(each) == 0);
    CHECK(each.said == resumed.front()->said);
  }
}

TEST_CASE("pictures: a changed one is reused only up to itself, and a moved one is not encoded again") {
  any_engine engine = open_engine(flash_next().model, drafting_options());
  engine.detail_scheduler().conversations().configure({.least_tokens = 1});
  ask(engine, question());

  generation_request edited = question();
  int reused = edited.images[1].position, encoded = 1;
  const image& second = *edited.images[1].picture;
  SUBCASE("another pixel") { edited.images[1].picture = with_one_bit_changed(second); }
  SUBCASE("the same bytes in another shape") {
    edited.images[1].picture = std::make_shared<image>(second.height(), second.width(),
                                                       std::vector(second.rgb().begin(), second.rgb().end()));
  }
  SUBCASE("pad tokens as text") {
    edited.images.pop_back();
    encoded = 0;
  }
  SUBCASE("other text before the pictures") {
    edited.prompt[7] += 1;
    reused = 5;
    encoded = 0;
  }
  const auto answered = ask(engine, edited);
  CHECK(answered->reuse.reused == reused);
  CHECK(encoded_for(*answered) == encoded);
  CHECK(answered->said == said_alone(edited));
}

TEST_CASE("pictures: a prefill resumes within one") {
  any_engine engine = open_engine(flash_next().model, drafting_options());
  engine.detail_scheduler().conversations().configure({.least_tokens = 1});
  generation_request request = question();
  for (const int inside : {2, 7}) {
    request.boundaries = {request.images[1].position + inside};
    ask(engine, request);
    const auto again = ask(engine, request);
    CHECK(again->reuse.reused == request.boundaries.front());
    CHECK(again->said == said_alone(request));
  }
}

TEST_CASE("pictures: one that lies across two of a CPU's spans gives the same reply as within one") {
  const vision_golden& model = vision_goldens().back();
  engine_options options = model.options();
  options.max_context = 4200;
  generation_request request{
      .prompt = tokens_from(golden_named(model.name), 0, 4100), .max_new_tokens = 3, .boundaries = {20}};
  const prompt_image& middle = request.images.emplace_back(prompt_image{2040, model.images[0].picture});
  std::fill_n(request.prompt.begin() + middle.position, middle.picture->tokens(),
              model.tokens[model.images[0].position]);
  any_engine engine = open_engine(model.model, options);
  const auto across = ask(engine, request);
  CHECK(encoded_for(*across) == 1);
  // Resuming from the picture's start leaves a single span.
  const auto within = ask(engine, request);
  CHECK(within->reuse.reused == middle.position);
  CHECK(within->said == across->said);
}

TEST_CASE(
    "pictures: the tower takes no VRAM from the expert cache, and the largest picture fits beside a full "
    "context") {
  const auto sizes = detail::backend_sizes::of<backends::cpu>();
  const auto planned = [&](const engine_options& options) {
    detail::model_description model = detail::describe_model(flash_next().model, options);
    const detail::memory_plan plan =
        detail::plan_memory(model, options, {.device = {.name = "a GPU"}, .bytes = 112 << 20}, sizes);
    return std::pair{std::move(model), plan};
  };
  const auto [model, seeing] = planned(flash_next().options());
  const detail::memory_plan blind = planned(test_options()).second;
  CHECK(seeing.slots == blind.slots);
  CHECK(seeing.dense_bytes == blind.dense_bytes);
  CHECK(seeing.device_bytes() == blind.device_bytes());
  CHECK(seeing.tower_bytes > 0);
  CHECK(seeing.pinned_bytes >= blind.pinned_bytes + seeing.tower_bytes);
  const detail::prefill_size whole{.rows = model.context, .context = model.context, .picture_tokens = 24};
  CHECK(
      detail::plan_prefill(model, seeing, sizes, whole, seeing.arena_bytes - seeing.pool_bytes).has_value());
}

TEST_CASE("pictures: owners share no embeddings") {
  any_engine engine = open_engine(flash_next().model, flash_next().options());
  ask(engine, question());
  const image& picture = *flash_next().images[0].picture;
  detail::picture_cache& cache = engine.detail_runner().pictures();
  CHECK(cache.find(picture, {}) != nullptr);
  CHECK(cache.find(picture, {.key = "another"}) == nullptr);
  CHECK(cache.find(picture, {.salt = "another"}) == nullptr);
}

TEST_CASE("pictures: the embeddings' cache evicts the least recently used") {
  const detail::model_description model = detail::describe_model(flash_next().model, flash_next().options());
  const image& picture = *flash_next().images[1].picture;
  const auto largest = std::make_shared<const std::vector<float>>(flash_next().pictures[1].embeddings);
  detail::picture_cache cache(model);
  for (int owner = 0; owner < 9; ++owner) {
    cache.put(picture, {.key = std::to_string(owner)}, largest);
    CHECK(cache.find(picture, {.key = "0"}) != nullptr);
  }
  CHECK(cache.find(picture, {.key = "1"}) == nullptr);
  CHECK(cache.find(picture, {.key = "2"}) != nullptr);
}

TEST_CASE("pictures: a job that is cancelled in the tower leaves the engine right") {
  any_engine engine = open_engine(flash_next().model, drafting_options());
  const auto cancelled = send(engine, question());
  engine.detail_scheduler().step();
  *cancelled->cancelled = true;
  finish_all(engine);
  CHECK(cancelled->said.empty());
  generation_request next = question();
  SUBCASE("its retry") {}
  SUBCASE("another picture") { next.images[0].picture = with_one_bit_changed(*next.images[0].picture); }
  CHECK(ask(engine, next)->said == said_alone(next));
}

}  // namespace strata::test
