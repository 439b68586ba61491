#include <map>
#include <random>
#include <thread>

#include "goldens.hpp"
#include "strata/gguf/model_file.hpp"
#include "strata/text/detokenizer.hpp"
#include "vocabularies.hpp"

namespace strata::test {
namespace {

using doctest::Contains;
using strings = std::vector<std::string>;
using integers = std::vector<std::int64_t>;

const json& families() {
  static const json golden = read_json(data_path("text/families.json"));
  return golden;
}

std::string raw_bytes(const tokenizer& vocabulary, const token_list& tokens) {
  std::string bytes;
  for (const token_id token : tokens) bytes += vocabulary.piece(token);
  return bytes;
}

strings pieces_of(const tokenizer& vocabulary, const token_list& tokens) {
  strings pieces;
  for (const token_id token : tokens) pieces.emplace_back(vocabulary.piece(token));
  return pieces;
}

tokenizer small_tokenizer_with(const std::string& key, detail::metadata_value item) {
  auto keys = small_vocabulary_keys();
  keys["tokenizer.ggml." + key] = std::move(item);
  return tokenizer_from(keys);
}

}  // namespace

detail::metadata::entries small_vocabulary_keys(const std::string& family) {
  auto tokens = families().at("tokens").get<strings>();
  const auto ordinary = std::ssize(tokens);
  tokens.insert(tokens.end(), {"<|begin|>", "<|im_start|>", "<|im_end|>", "<|endoftext|>", "<|user|>",
                               "<|tool_call|>", "<think>", "</think>", "<think>!", "\t\t\t", "[PAD]"});
  integers types(ordinary, 1);
  types.insert(types.end(), {3, 3, 3, 3, 3, 3, 4, 4, 4, 4, 5});
  return {{"tokenizer.ggml.model", std::string("gpt2")},
          {"tokenizer.ggml.pre", family},
          {"tokenizer.ggml.tokens", tokens},
          {"tokenizer.ggml.token_type", types},
          {"tokenizer.ggml.merges", families().at("merges").get<strings>()},
          {"tokenizer.ggml.bos_token_id", std::int64_t{ordinary}},
          {"tokenizer.ggml.eos_token_id", std::int64_t{ordinary + 2}}};
}

token_id token_spelt(const tokenizer& vocabulary, std::string_view bytes) {
  token_id token = 0;
  while (vocabulary.piece(token) != bytes) ++token;
  return token;
}

TEST_CASE("each family splits, normalises and merges as Hugging Face tokenizers does") {
  const auto texts = families().at("texts").get<strings>();
  REQUIRE(families().at("ids").size() == 8);
  for (const auto& family : families().at("ids").items()) {
    const tokenizer vocabulary = small_tokenizer(family.key());
    for (std::size_t i = 0; i < texts.size(); ++i) {
      INFO(family.key(), ", text ", i);
      CHECK(vocabulary.encode(texts[i]) == family.value().at(i).get<token_list>());
    }
  }
}

TEST_CASE("a BPE over characters merges, and falls back to bytes, as Hugging Face tokenizers does") {
  const json& golden = families().at("characters");
  auto tokens = golden.at("tokens").get<strings>();
  tokens.emplace_back("<eos>");
  integers types(256, 6);
  types.resize(tokens.size(), 1);
  detail::metadata::entries keys = {{"tokenizer.ggml.model", std::string("gemma4")},
                                    {"tokenizer.ggml.tokens", tokens},
                                    {"tokenizer.ggml.token_type", types},
                                    {"tokenizer.ggml.merges", golden.at("merges").get<strings>()}};
  const tokenizer vocabulary = tokenizer_from(keys);
  auto texts = families().at("texts").get<strings>();
  const std::size_t lossless = texts.size();
  for (const json& text : golden.at("more_texts")) texts.push_back(text.get<std::string>());
  for (std::size_t i = 0; i < texts.size(); ++i) {
    CAPTURE(i);
    CHECK(vocabulary.encode(texts[i]) == golden.at("ids").at(i).get<token_list>());
    if (i < lossless) CHECK(vocabulary.decode(vocabulary.encode(texts[i])) == texts[i]);
  }
  for (const json& each : families().at("broken")) {
    const auto codes = each.at("bytes").get<std::vector<unsigned char>>();
    const std::string bytes(codes.begin(), codes.end());
    CHECK(raw_bytes(vocabulary, vocabulary.encode(bytes)) == bytes);
  }
  CHECK(vocabulary.ends_reply(token_spelt(vocabulary, "<eos>")));

  types[0xFF] = 5;
  keys["tokenizer.ggml.token_type"] = types;
  CHECK_THROWS_WITH_AS(tokenizer_from(keys), Contains("lacks a token for some byte"), error);
}

TEST_CASE("Harmony, Gemma 4 and GLM have their own stop tokens") {
  const auto stops_among = [](const strings& added) {
    auto keys = small_vocabulary_keys();
    for (const std::string& token : added) {
      std::get<strings>(keys["tokenizer.ggml.tokens"]).push_back(token);
      std::get<integers>(keys["tokenizer.ggml.token_type"]).push_back(3);
    }
    const tokenizer vocabulary = tokenizer_from(keys);
    const auto stops = vocabulary.stop_tokens().subspan(2);
    return pieces_of(vocabulary, {stops.begin(), stops.end()});
  };
  CHECK(stops_among({"<|end|>"}) == strings{"<|end|>"});
  CHECK(stops_among({"<|end|>", "<|return|>", "<|call|>"}) == strings{"<|return|>", "<|call|>"});
  CHECK(stops_among({"<turn|>", "<|tool_response>", "<tool_response|>", "</s>"}) ==
        strings{"<turn|>", "<|tool_response>"});
  CHECK(stops_among({"<|assistant|>", "<|observation|>"}) == strings{"<|user|>", "<|observation|>"});
}

TEST_CASE("llama.cpp's other names for a pattern give its tokens, with their own settings") {
  // From llama.cpp's src/llama-vocab.cpp.
  const std::map<std::string, strings> same = {
      {"qwen2", {"deepseek-r1-qwen"}},
      {"llama-bpe",
       {"llama3", "llama-v3", "falcon3", "falcon-h1", "midm-2.0", "jina-v5-nano", "lfm2", "glm4", "glm5"}},
      {"smollm", {"starcoder", "command-r", "codeshell", "exaone", "minerva-7b", "mellum2"}},
      {"gpt-2",
       {"phi-2", "jina-es", "jina-de", "gigachat", "jina-v2-es", "jina-v2-de", "a.x-4.0", "mellum",
        "modern-bert", "jina-v1-en", "jina-v2-code", "roberta-bpe", "exaone4", "mpt", "olmo", "jais",
        "trillion", "granite-docling"}}};
  const auto texts = families().at("texts").get<strings>();
  const auto ids_with = [&](const std::string& name) {
    const tokenizer vocabulary = small_tokenizer(name);
    std::vector<token_list> ids;
    for (const std::string& text : texts) ids.push_back(vocabulary.encode(text));
    return ids;
  };
  for (const auto& entry : same)
    for (const std::string& name : entry.second) {
      CAPTURE(name);
      CHECK(ids_with(name) == families().at("ids").at(entry.first).get<std::vector<token_list>>());
      CHECK(small_tokenizer(name).bos().has_value() ==
            (entry.first == "llama-bpe" && !name.starts_with("glm")));
    }

  // These differ from qwen2 and llama-bpe in that they neither normalise, nor skip merges, nor add BOS.
  const auto pieces_with = [](const std::string& name, std::string_view text) {
    const tokenizer vocabulary =
        tokenizer_from({{"tokenizer.ggml.model", std::string("gpt2")},
                        {"tokenizer.ggml.pre", name},
                        {"tokenizer.ggml.tokens", strings{"1", "a", "b", "11", "1111", "ab"}},
                        {"tokenizer.ggml.merges", strings{"1 1", "11 11"}},
                        {"tokenizer.ggml.bos_token_id", std::int64_t{0}}});
    CHECK(!vocabulary.bos());
    return pieces_of(vocabulary, vocabulary.encode(text));
  };
  CHECK(pieces_with("glm4", "1111ab") == strings{"11", "1", "1", "ab"});
  for (const char* name : {"dbrx", "smaug-bpe", "chatglm-bpe"})
    CHECK(pieces_with(name, "1111ab") == strings{"11", "1", "1", "a", "b"});
  for (const char* name :
       {"stablelm2", "kormo", "f2llmv2", "domyn-edge", "megrez", "hunyuan", "solar-open", "grok-2"}) {
    CHECK(pieces_with(name, "11ab") == strings{"1", "1", "a", "b"});
    CHECK(raw_bytes(small_tokenizer(name), small_tokenizer(name).encode("e\u0301")) == "e\u0301");
  }
}

TEST_CASE("a model that llama.cpp mislabels gets its real pre-tokenizer") {
  const auto check = [](const std::string& label, const char* token, std::int64_t context,
                        const char* family) {
    auto keys = small_vocabulary_keys(label);
    if (label.empty()) keys.erase("tokenizer.ggml.pre");
    std::get<strings>(keys["tokenizer.ggml.tokens"]).emplace_back(token);
    std::get<integers>(keys["tokenizer.ggml.token_type"]).push_back(3);
    keys["general.architecture"] = std::string("granitemoe");
    keys["granitemoe.context_length"] = context;
    const tokenizer vocabulary = tokenizer_from(keys);
    std::vector<token_list> ids;
    for (const std::string& text : families().at("texts").get<strings>())
      ids.push_back(vocabulary.encode(text));
    INFO(label, " with ", std::string(token), " and a context of ", context);
    CHECK(ids == families().at("ids").at(family).get<std::vector<token_list>>());
  };
  REQUIRE(families().at("ids").at("refact") != families().at("ids").at("gpt-2"));
  check("refact", "<|start_of_role|>", 131072, "gpt-2");
  check("refact", "<|start_of_role|>", 4096, "refact");
  check("refact", "<fim_prefix>", 131072, "refact");
  check("", "<|start_header_id|>", 8192, "llama-bpe");
  check("", "<fim_prefix>", 8192, "default");
}

TEST_CASE("Qwen's vocabulary gives llama.cpp's tokens" * doctest::skip(!has_extra_data())) {
  check_golden_texts(tokenizer(detail::model_file::open(STRATA_QWEN_VOCABULARY).keys()), "qwen");
}

TEST_CASE("special tokens are matched longest first, or left as text") {
  const tokenizer vocabulary = small_tokenizer();
  const std::string text = "<<think>!<think><|im_end|>\t\t\t";
  CHECK(pieces_of(vocabulary, vocabulary.encode(text)) ==
        strings{"<", "<think>!", "<think>", "<|im_end|>", "\t\t\t"});

  const token_list plain = vocabulary.encode(text, special_tokens::as_text);
  CHECK(vocabulary.decode(plain) == text);
  CHECK(*std::max_element(plain.begin(), plain.end() - 1) < token_spelt(vocabulary, "<|begin|>"));
  CHECK(vocabulary.piece(plain.back()) == "\t\t\t");
  CHECK(vocabulary.decode(vocabulary.encode("[PAD]<|im_end")) == "[PAD]<|im_end");
}

TEST_CASE("BOS and stop tokens come from the GGUF") {
  const tokenizer vocabulary = small_tokenizer();
  const token_list stops(vocabulary.stop_tokens().begin(), vocabulary.stop_tokens().end());
  CHECK(pieces_of(vocabulary, stops) == strings{"<|im_end|>", "<|endoftext|>"});
  CHECK(vocabulary.ends_reply(stops.back()));
  CHECK_FALSE(vocabulary.ends_reply(token_spelt(vocabulary, "<|im_start|>")));
  CHECK(small_tokenizer_with("eot_token_id", std::int64_t{5}).ends_reply(5));

  const token_id begin = token_spelt(vocabulary, "<|begin|>");
  const tokenizer asking = small_tokenizer_with("add_bos_token", true);
  CHECK_FALSE(vocabulary.bos().has_value());
  CHECK(asking.bos() == begin);
  CHECK(asking.encode("").empty());
  CHECK(small_tokenizer("llama-bpe").bos() == begin);
}

TEST_CASE("padding decodes to nothing, and a token out of range is refused") {
  const tokenizer vocabulary = small_tokenizer();
  const auto size = static_cast<token_id>(vocabulary.size());
  CHECK(vocabulary.piece(size - 1).empty());
  CHECK_THROWS_AS(vocabulary.piece(size), error);
  CHECK_THROWS_AS(vocabulary.decode(token_list{-1}), error);
}

TEST_CASE("a foreign or damaged tokenizer is refused by name") {
  const auto refused = [](const std::string& key, const detail::metadata_value& item, const char* cause) {
    CHECK_THROWS_WITH_AS(small_tokenizer_with(key, item), Contains(cause), error);
  };
  refused("model", std::string("llama"), "small.gguf has a SentencePiece tokenizer");
  refused("model", std::string("none"), "small.gguf has no tokenizer");
  refused("pre", std::string("tekken"), "unknown pre-tokenizer \"tekken\"");
  refused("tokens", strings{}, "small.gguf has 0 tokens");
  refused("token_type", integers{1}, "1 token types");
  refused("merges", strings{"a b", "ab"}, "merge 1 is not a pair");
  refused("eos_token_id", std::int64_t{1} << 40, "tokenizer.ggml.eos_token_id");
}

TEST_CASE("any bytes survive encoding") {
  std::mt19937 chance(1);
  const strings fragments = {"<|im_end|>", "<think", " ", "\n", "é", "中", "😀", "\xF0\x9F", "12", "'s"};
  for (const char* family : {"qwen35", "llama-bpe", "smollm", "default"}) {
    const tokenizer vocabulary = small_tokenizer(family);
    for (int round = 0; round < 200; ++round) {
      std::string text;
      while (text.size() < 60) {
        // A lone byte is followed by ASCII, so that two never spell a character that NFC would change.
        text += chance() % 3 == 0 ? std::string{static_cast<char>(chance()), 'x'}
                                  : fragments[chance() % fragments.size()];
      }
      CHECK(raw_bytes(vocabulary, vocabulary.encode(text)) == text);
    }
  }
}

TEST_CASE("one enormous word is encoded") {
  const tokenizer vocabulary = small_tokenizer();
  for (const char filler : {' ', 'e', '\n', '<', '\xFF'}) {
    const std::string text(1 << 19, filler);
    CHECK(raw_bytes(vocabulary, vocabulary.encode(text)) == text);
  }

  std::string alternating = "1";
  std::string below;
  std::string above;
  for (int i = 0; i < 100'000; ++i) {
    alternating += "\u0301\u0323";
    below += "\u0323";
    above += "\u0301";
  }
  CHECK(vocabulary.decode(vocabulary.encode(alternating)) == "1" + below + above);
}

TEST_CASE("a long word is merged as the textbook algorithm merges it") {
  std::mt19937 random(4);
  for (int round = 0; round < 30; ++round) {
    strings tokens = {"a", "b"}, merges;
    std::vector<std::pair<std::string, std::string>> rules;
    // In every third round each token doubles the last, until one exceeds the merge window.
    while (rules.size() < 14) {
      const auto pick = [&] { return round % 3 == 0 ? tokens.back() : tokens[random() % tokens.size()]; };
      const std::string left = pick(), right = pick();
      if (std::ranges::count(tokens, left + right) > 0) continue;
      tokens.push_back(left + right);
      merges.push_back(std::string(left).append(" ").append(right));
      rules.emplace_back(left, right);
    }
    std::string word;
    while (word.size() < 40'000) word += tokens[random() % tokens.size()];

    strings expected;
    for (const char letter : word) expected.emplace_back(1, letter);
    for (const auto& [left, right] : rules) {
      strings merged;
      for (const std::string& next : expected) {
        if (merged.empty() || merged.back() != left || next != right) merged.emplace_back();
        merged.back() += next;
      }
      expected = std::move(merged);
    }
    const tokenizer vocabulary = tokenizer_from({{"tokenizer.ggml.model", std::string("gpt2")},
                                                 {"tokenizer.ggml.tokens", tokens},
                                                 {"tokenizer.ggml.merges", merges}});
    REQUIRE(pieces_of(vocabulary, vocabulary.encode(word)) == expected);
  }
}

TEST_CASE("threads share a tokenizer") {
  const tokenizer vocabulary = small_tokenizer();
  const auto texts = families().at("texts").get<strings>();
  std::vector<std::vector<token_list>> results(4);
  {
    std::vector<std::jthread> threads;
    threads.reserve(results.size());
    for (auto& result : results) {
      threads.emplace_back([&] {
        for (const std::string& text : texts) result.push_back(vocabulary.encode(text));
      });
    }
  }
  for (const auto& result : results)
    CHECK(result == families().at("ids").at("qwen35").get<std::vector<token_list>>());
}

TEST_CASE("a stream holds back an unfinished character") {
  const tokenizer vocabulary = small_tokenizer();
  detokenizer stream(vocabulary);
  const auto push = [&](const char* byte) { return stream.push(token_spelt(vocabulary, byte)); };
  CHECK(push("\xE2").empty());
  CHECK(push("\x82").empty());
  CHECK(push("\xAC") == "€");
  CHECK(push("\xE2").empty());
  CHECK(stream.finish() == "\uFFFD");
  CHECK(push("a") == "a");
  CHECK(stream.finish().empty());
}

TEST_CASE("broken bytes are replaced as Python replaces them, however they are cut into tokens") {
  const tokenizer vocabulary = small_tokenizer("gpt-2");
  for (const json& each : families().at("broken")) {
    std::string bytes;
    std::string streamed;
    detokenizer stream(vocabulary);
    for (const json& byte : each.at("bytes")) {
      bytes += static_cast<char>(byte.get<int>());
      streamed += stream.push(token_spelt(vocabulary, bytes.substr(bytes.size() - 1)));
    }
    CHECK(streamed + stream.finish() == each.at("text").get<std::string>());
    CHECK(vocabulary.decode(vocabulary.encode(bytes)) == each.at("text").get<std::string>());
  }
}

}  // namespace strata::test
