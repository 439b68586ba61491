#include "strata/gguf/model_file.hpp"
#include "strata/hub/resolve.hpp"
#include "text/goldens.hpp"

namespace strata::test {
namespace {

void check_golden_chats(const chat_template& layout, const tokenizer& vocabulary, const json& chats) {
  REQUIRE_FALSE(chats.empty());
  for (const json& chat : chats) {
    std::vector<chat_message> messages;
    for (const json& message : chat.at("messages")) {
      messages.push_back({message.at("role").get<std::string>(), message.at("content").get<std::string>()});
    }
    CHECK(layout.render(messages) == chat.at("text").get<std::string>());
    CHECK(layout.encode(messages) == chat.at("ids").get<token_list>());
    CHECK(vocabulary.decode(chat.at("greedy_ids").get<token_list>()) ==
          chat.at("greedy_text").get<std::string>());
  }
}

json golden_of(const std::string& name) { return read_json(data_path("trained/" + name + ".json")); }

detail::model_file open_model(const json& golden) {
  return detail::model_file::open(detail::resolve_model("hf:" + golden.at("model").get<std::string>(), {}));
}

void check_text_of_model(const std::string& name) {
  const json golden = golden_of(name);
  const auto file = open_model(golden);
  const tokenizer vocabulary(file.keys());

  CHECK(vocabulary.size() == golden.at("vocab_size").get<std::size_t>());
  CHECK_FALSE(vocabulary.bos().has_value());
  for (const token_id stop : golden.at("stop_ids").get<token_list>()) CHECK(vocabulary.ends_reply(stop));

  check_golden_texts(vocabulary, name);
  check_golden_chats(chat_template::from_metadata(file.keys(), vocabulary), vocabulary, golden.at("chats"));
}

}  // namespace

TEST_CASE("Granite's tokenizer and template give the published tokens") { check_text_of_model("granite"); }

TEST_CASE("Granite, as llama.cpp labels it, gives the published tokens too") {
  auto keys = open_model(golden_of("granite")).keys().all();
  keys["tokenizer.ggml.pre"] = std::string("refact");
  check_golden_texts(tokenizer(detail::metadata("granite", std::move(keys))), "granite");
}

TEST_CASE("SmolLM2's tokenizer and template give the published tokens") { check_text_of_model("smollm2"); }

}  // namespace strata::test
