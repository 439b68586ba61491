// Embedding jobs: the pooled hidden states of tiny models.

#include <cmath>
#include <cstring>
#include <nlohmann/json.hpp>

#include "engine/jobs.hpp"
#include "strata/core/error.hpp"
#include "support/files.hpp"

namespace strata::test {
namespace {

struct embedded {
  std::shared_ptr<client> listener = std::make_shared<client>();
  std::shared_ptr<logit_rows> vectors = std::make_shared<logit_rows>();
};

embedded send_texts(any_engine& engine, const std::vector<token_list>& texts) {
  embedded result;
  detail::job work{.listener = result.listener, .cancelled = result.listener->cancelled};
  detail::text_embedding& wanted = work.embedding.emplace();
  for (const token_list& text : texts) {
    work.request.prompt.insert(work.request.prompt.end(), text.begin(), text.end());
    wanted.lengths.push_back(static_cast<int>(text.size()));
  }
  wanted.on_vector = [all = result.vectors](std::vector<float> one) { all->push_back(std::move(one)); };
  engine.detail_scheduler().add(
      std::make_unique<detail::task>(std::move(work), engine.detail_runner().model()));
  return result;
}

logit_rows embeddings_of(any_engine& engine, const std::vector<token_list>& texts) {
  const embedded sent = send_texts(engine, texts);
  finish_all(engine);
  return *sent.vectors;
}

struct embedding_fixture {
  embedding_fixture() {
    for (const auto& each : inputs) texts.push_back(each.at("ids"));
  }

  /// Opens a copy of the tiny embedding model with another pooling type.
  any_engine open_pooled(detail::pooling_type type, const engine_options& options = test_options()) {
    constexpr std::string_view key = "qwen3.pooling_type";
    std::string bytes = read_file(data_path("embeddings/embedder.gguf"));
    bytes.at(bytes.find(key) + key.size() + sizeof(std::uint32_t)) = static_cast<char>(type);
    const std::filesystem::path path = folder / (std::to_string(++copies) + ".gguf");
    write_file(path, bytes);
    return open_engine(path, options);
  }

  scratch_folder folder;
  int copies = 0;
  nlohmann::json inputs =
      nlohmann::json::parse(read_file(data_path("embeddings/expected.json"))).at("inputs");
  std::vector<token_list> texts;
};

constexpr std::pair<detail::pooling_type, const char*> poolings[] = {{detail::pooling_type::mean, "mean"},
                                                                     {detail::pooling_type::cls, "cls"},
                                                                     {detail::pooling_type::last, "last"}};

}  // namespace

TEST_CASE_FIXTURE(embedding_fixture, "embeddings: every pooling type gives transformers' vectors") {
  for (const auto& [type, name] : poolings) {
    any_engine engine = open_pooled(type);
    const logit_rows vectors = embeddings_of(engine, texts);
    REQUIRE(vectors.size() == inputs.size());
    for (std::size_t text = 0; text < vectors.size(); ++text) {
      const std::vector<double> expected = inputs[text].at(name);
      REQUIRE(vectors[text].size() == expected.size());
      // The values are of the order of 1, and the KV cache rounds to float16.
      for (std::size_t at = 0; at < expected.size(); ++at)
        CHECK(std::abs(vectors[text][at] - expected[at]) < 0.02);
    }
  }
}

TEST_CASE_FIXTURE(embedding_fixture, "embeddings: a vector depends on no other text, chunk size or split") {
  for (const auto& pooling : poolings) {
    any_engine plain = open_pooled(pooling.first);
    logit_rows alone;
    for (const token_list& text : texts) alone.push_back(embeddings_of(plain, {text}).at(0));
    engine_options options = test_options();
    options.prompt_chunk = 7;
    options.layer_split = {1};
    any_engine divided = open_pooled(pooling.first, options);
    CHECK(first_difference(embeddings_of(divided, texts), alone) == -1);
  }
}

TEST_CASE_FIXTURE(embedding_fixture,
                  "embeddings: jobs take turns, can be cancelled, and leave nothing behind") {
  any_engine engine = open_pooled(detail::pooling_type::last);
  detail::scheduler& jobs = engine.detail_scheduler();
  jobs.conversations().configure({.ram_bytes = 1 << 24, .least_free_ram = 0});
  const embedded many = send_texts(engine, std::vector(20, texts.back()));
  const embedded one = send_texts(engine, {texts.back()});
  while (!one.listener->result) jobs.step();
  CHECK(*many.vectors == *one.vectors);
  jobs.step();
  *many.listener->cancelled = true;
  finish_all(engine);
  CHECK(many.listener->result.value_or(generation{}).finish == finish_reason::cancelled);
  CHECK(many.vectors->size() == 1);
  CHECK(jobs.status().conversations.in_ram == 0);
  CHECK(jobs.conversations().last("") == nullptr);
  CHECK(std::ssize(jobs.runner().free_sequences()) == jobs.runner().plan().sequences());
}

TEST_CASE_FIXTURE(embedding_fixture, "embeddings: a model does only what its file is for") {
  any_engine engine = open_pooled(detail::pooling_type::last);
  CHECK_THROWS_WITH_AS(engine.generate({.prompt = {1}}), doctest::Contains("is for embeddings"), usage_error);
  CHECK_THROWS_AS(logits_of(engine, texts.front(), logits_path::prompt), usage_error);
  CHECK_THROWS_AS(send_texts(engine, {{1}, {}}), usage_error);
  CHECK_THROWS_AS(send_texts(engine, {{1}, token_list(513, 1)}), usage_error);
  CHECK(embeddings_of(engine, {token_list(512, 1), token_list(512, 2)}).size() == 2);

  any_engine chat = open_pooled(detail::pooling_type::none);
  CHECK_THROWS_WITH_AS(send_texts(chat, texts), doctest::Contains("no pooling type"), usage_error);
  CHECK(engine.detail_runner().plan().dense_bytes < chat.detail_runner().plan().dense_bytes);
}

}  // namespace strata::test
