#include "strata/gguf/import.hpp"

#include <algorithm>
#include <random>

#include "gguf/checks.hpp"
#include "strata/gguf/model_file.hpp"

using namespace strata::detail;
using namespace strata::test;
namespace fs = std::filesystem;

namespace {

/// A copy of a tiny checkpoint that a test may damage.
struct checkpoint_copy {
  scratch_folder folder;
  fs::path output = folder / "out.gguf";

  explicit checkpoint_copy(const std::string& name) { copy_checkpoint(name, folder.path()); }

  model_file convert(weight_format format = weight_format::q8_0) const {
    import_checkpoint(folder.path(), "tiny", format, output, {});
    return model_file::open(output);
  }

  void check_refused(std::initializer_list<std::string_view> words) const {
    check_refusal([&] { convert(); }, words);
    CHECK(!fs::exists(output));
    CHECK(!fs::exists(fs::symlink_status(folder / "out.gguf.incomplete")));
  }
};

void check_edit_refused(const std::string& family, std::string_view name, std::string_view from,
                        std::string_view to, std::string_view cause) {
  const checkpoint_copy checkpoint(family);
  edit_file(checkpoint.folder / name, from, to);
  checkpoint.check_refused({name, cause});
}

template <class T>
std::vector<T> contents_of(const model_file& model, const tensor_info& tensor) {
  std::vector<T> values(tensor.bytes / sizeof(T));
  model.read(tensor, 0, std::as_writable_bytes(std::span(values)));
  return values;
}

void check_same_tensors(const model_file& actual, const model_file& expected) {
  CHECK(actual.tensors().size() == expected.tensors().size());
  for (const tensor_info& theirs : expected.tensors()) {
    CAPTURE(theirs.name);
    const tensor_info* ours = actual.find(theirs.name);
    REQUIRE(ours != nullptr);
    CHECK(ours->format == theirs.format);
    REQUIRE(ours->shape == theirs.shape);
    if (theirs.name == "rope_freqs.weight") {  // Computed by each converter, in different precisions.
      CHECK(std::ranges::equal(contents_of<float>(actual, *ours), contents_of<float>(expected, theirs),
                               [](float a, float b) { return a == doctest::Approx(b).epsilon(1e-6); }));
    } else {
      CHECK(contents_of<char>(actual, *ours) == contents_of<char>(expected, theirs));
    }
  }
}

void check_same_keys(const metadata& actual, const metadata& expected) {
  for (const auto& entry : expected.all()) {
    const std::string& key = entry.first;
    const bool descriptive =
        key.starts_with("general.") && key != "general.architecture" && key != "general.file_type";
    const bool for_pairs = key.ends_with("add_eos_token") || key.ends_with("add_sep_token");
    if (descriptive || for_pairs || key.ends_with("add_space_prefix")) continue;
    CAPTURE(key);
    CHECK((actual.contains(key) && actual.all().at(key) == entry.second));
  }
}

void check_like_llama_cpp(const checkpoint_copy& checkpoint, const std::string& name, weight_format format) {
  const std::string golden = name + "-" + std::string(name_of(format)) + ".gguf";
  CAPTURE(golden);
  const model_file actual = checkpoint.convert(format);
  const model_file expected = model_file::open(data_path("checkpoints/" + golden));
  check_same_tensors(actual, expected);
  check_same_keys(actual.keys(), expected.keys());
}

}  // namespace

TEST_CASE("an import has the tensors and keys that llama.cpp's converter writes") {
  for (const weight_format format : import_formats)
    check_like_llama_cpp(checkpoint_copy("llama"), "llama", format);
  for (const char* name : {"granitemoe", "qwen3", "qwen3_moe"})
    check_like_llama_cpp(checkpoint_copy(name), name, weight_format::q8_0);
}

TEST_CASE("files saved by a Windows editor, or by an older transformers, import the same") {
  const checkpoint_copy checkpoint("llama");
  for (const char* name : {"config.json", "tokenizer_config.json", "chat_template.jinja"}) {
    std::string saved = "\xEF\xBB\xBF";
    for (const char c : read_file(checkpoint.folder / name)) saved += c == '\n' ? "\r\n" : std::string(1, c);
    write_file(checkpoint.folder / name, saved);
  }
  edit_file(checkpoint.folder / "config.json", R"("rope_theta": 500.0,)", "");
  edit_file(checkpoint.folder / "config.json", R"("rope_parameters")",
            R"("rope_theta": 500, "rope_scaling")");
  edit_file(checkpoint.folder / "tokenizer.json", R"(["h","e"])", R"("h e")");
  edit_file(checkpoint.folder / "tokenizer_config.json", R"("<pad>")", R"({"content": "<pad>"})");
  check_like_llama_cpp(checkpoint, "llama", weight_format::q8_0);
}

TEST_CASE("the sampling defaults in generation_config.json are recorded") {
  const checkpoint_copy checkpoint("qwen3");
  CHECK_FALSE(checkpoint.convert().keys().contains("general.sampling.temp"));
  write_file(checkpoint.folder / "generation_config.json",
             R"({"temperature": 0.25, "top_p": 0.5, "top_k": 7, "min_p": 0, "repetition_penalty": 1.125})");
  const metadata keys = checkpoint.convert().keys();
  CHECK(keys.real("general.sampling.temp") == 0.25);
  CHECK(keys.real("general.sampling.top_p") == 0.5);
  CHECK(keys.integer("general.sampling.top_k") == 7);
  CHECK(keys.real("general.sampling.min_p") == 0);
  CHECK(keys.real("general.sampling.penalty_repeat") == 1.125);
  write_file(checkpoint.folder / "generation_config.json", R"({"do_sample": false, "temperature": 1.0})");
  CHECK(checkpoint.convert().keys().real("general.sampling.temp") == 0);
}

TEST_CASE("every stop token is recorded") {
  const checkpoint_copy checkpoint("qwen3");
  write_file(checkpoint.folder / "generation_config.json", R"({"eos_token_id": [264, 261, 262]})");
  const metadata keys = checkpoint.convert().keys();
  CHECK(keys.integer("tokenizer.ggml.eos_token_id") == 261);
  CHECK(keys.integer("tokenizer.ggml.eot_token_id") == 264);
  CHECK(keys.integer("tokenizer.ggml.eom_token_id") == 262);
}

TEST_CASE("a model that cannot be converted faithfully is refused") {
  const auto check_config = [](std::string_view from, std::string_view to, std::string_view cause) {
    check_edit_refused("llama", "config.json", from, to, cause);
  };
  check_config(R"("llama")", R"("gpt2")", "converts only llama, granitemoe");
  check_config(R"("llama3")", R"("yarn")", "rope_parameters");
  check_config(R"("silu")", R"("gelu")", "hidden_act");
  check_config(R"("mlp_bias": false)", R"("mlp_bias": true)", "mlp_bias");
  check_config("{", R"({"quantization_config": {},)", "quantization_config");
  check_config(R"("hidden_size": 32)", R"("hidden_size": "32")", "hidden_size");
  check_config(R"("hidden_size": 32)", R"("hidden_size": 1e999)", "too large");
  check_config(R"("hidden_size": 32)", R"("hidden_size": 64)", "272 x 32");
  check_config(R"("num_attention_heads": 4)", R"("num_attention_heads": 0)", "num_attention_heads");
  check_config(R"("num_hidden_layers": 2)", R"("num_hidden_layers": 3)", "lacks the tensor model.layers.2.");
  check_config(R"("num_hidden_layers": 2)", R"("num_hidden_layers": 1)", "does not call for");
  check_config("{", std::string(100'000, '['), "nests deeper");
  check_config("{", "{,", "not valid JSON");
  check_edit_refused("qwen3_moe", "config.json", R"(prob": true)", R"(prob": false)", "norm_topk_prob");
  check_edit_refused("qwen3", "tokenizer.json", R"("BPE")", R"("Unigram")", "byte-level BPE");
  check_edit_refused("qwen3", "tokenizer.json", R"("NFC")", R"("NFKC")", "splits text");
  check_edit_refused("qwen3", "tokenizer.json", R"("id":260)", R"("id":272)", "from 0 to 271");
}

TEST_CASE("a setting that changes the arithmetic is refused by name, and a harmless one is not") {
  for (const std::string setting :
       {R"("layer_types": ["full_attention", "sliding_attention"])", R"("sliding_window": 4)",
        R"("use_sliding_window": true)", R"("final_logit_softcapping": 5.0)",
        R"("attn_logit_softcapping": 50)", R"("dual_chunk_attention_config": {"chunk_size": 4})",
        R"("rope_interleaved": true)", R"("clip_qkv": 8)", R"("no_rope_layers": [1, 0])",
        R"("logits_scaling": 2)", R"("attention_multiplier": 1)", R"("is_causal": false)",
        R"("position_embedding_type": "alibi")", R"("scale_depth": 1.4)"}) {
    check_edit_refused("llama", "config.json", "{", "{" + setting + ",",
                       setting.substr(1, setting.find(':') - 2));
  }
  check_edit_refused("llama", "config.json", R"("factor")", R"("attention_factor": 2, "factor")",
                     "attention_factor");
  for (
      const std::string settings :
      {R"("sliding_window": 4, "use_sliding_window": false)", R"("sliding_window": 512)",
       R"("final_logit_softcapping": null, "rope_interleaved": false, "unsloth_fixed": true, "author": "Ann")",
       R"("transformers.js_config": {"dtype": "q4"}, "max_length": 20, "_from_model_config": true)"}) {
    const checkpoint_copy checkpoint("llama");
    edit_file(checkpoint.folder / "config.json", "{", "{" + settings + ",");
    check_like_llama_cpp(checkpoint, "llama", weight_format::q8_0);
  }
}

TEST_CASE("damaged weights are refused, and leave no file behind") {
  const checkpoint_copy checkpoint("llama");
  constexpr std::string_view name = "model-00002-of-00002.safetensors";
  const fs::path shard = checkpoint.folder / name;
  std::string bytes = read_file(shard);
  const auto check_bytes = [&](std::string_view damaged, std::string_view cause) {
    write_file(shard, damaged);
    checkpoint.check_refused({name, cause});
  };
  check_bytes("", "truncated");
  check_bytes(bytes.substr(0, 100), "truncated");
  check_bytes(bytes.substr(0, bytes.size() - 1), "truncated");
  check_bytes(bytes + "more", "no tensor");
  check_bytes(std::string(8, '\xFF'), "claims a header");
  check_bytes("version https://git-lfs.github.com/spec/v1\n", "git lfs pull");
  check_bytes(read_file(checkpoint.folder / "model-00001-of-00002.safetensors"), "repeats");
  check_bytes(bytes.replace(bytes.size() - 2, 2, "\xC0\x7F"), "not a number");
  fs::remove(shard);
  checkpoint.check_refused({name, "missing"});

  check_edit_refused("llama", name, R"("BF16")", R"("I16" )", "only F32, F16 and BF16");
  check_edit_refused("llama", name, R"("BF16")", R"("F32" )", "disagrees with its shape");
  check_edit_refused("qwen3", "model.safetensors", "self_attn.k_proj", "self_attn.v_proj", "gap");
  check_edit_refused("llama", weight_index_file, R"("model-00002)", R"("../model-00002)", "same folder");
}

TEST_CASE("a full disk is reported, and leaves no file behind") {
  const checkpoint_copy checkpoint("llama");
  fs::create_symlink("/dev/full", checkpoint.folder / "out.gguf.incomplete");
  checkpoint.check_refused({"out.gguf", "No space left", "free some space"});
}

TEST_CASE("a mutated checkpoint is refused in one line, or gives a valid GGUF") {
  const checkpoint_copy checkpoint("qwen3_moe");
  std::mt19937 random(2);
  for (const char* name : {"model.safetensors", "config.json", "tokenizer.json"}) {
    const std::string original = read_file(checkpoint.folder / name);
    constexpr std::string_view likely = "0123456789999-e.,:\"[]{}\\\n\xFF";
    int refused = 0;
    for (int round = 0; round < 120; ++round) {
      std::string bytes = original;
      // Half of the changes land on a digit, where they keep the JSON valid more often.
      std::size_t at = random() % std::min<std::size_t>(bytes.size(), 2000);
      if (round % 2 == 0) at = std::min(bytes.find_first_of("0123456789", at), bytes.size() - 1);
      bytes[at] = likely[random() % likely.size()];
      fs::remove(checkpoint.folder / name);
      write_file(checkpoint.folder / name, bytes);
      fs::remove(checkpoint.output);
      try {
        CHECK(checkpoint.convert().find("token_embd.weight") != nullptr);
      } catch (const strata::error& problem) {
        CHECK(is_one_line(problem.what()));
        CHECK(!fs::exists(checkpoint.output));
        ++refused;
      }
    }
    CHECK(refused > 0);
    write_file(checkpoint.folder / name, original);
  }
}
