#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <random>

#include "strata/core/error.hpp"
#include "strata/gguf/writer.hpp"
#include "strata/model/lookups.hpp"
#include "support/files.hpp"

namespace strata::detail {
namespace {

model_description describe_bytes(const std::string& bytes) {
  const test::scratch_folder folder;
  test::write_file(folder / "changed.gguf", bytes);
  return describe_model(folder / "changed.gguf", {});
}

/// Calls `describe_model` on a copy of a golden model in which one 32-bit key is set to `value`.
model_description describe_with(const std::string& name, const std::string& key, std::uint32_t value) {
  std::string bytes = test::read_file(test::data_path("models/" + name + ".gguf"));
  const std::size_t at = bytes.find(name + '.' + key + '\x04');
  REQUIRE(at != std::string::npos);
  std::memcpy(&bytes[at + name.size() + 1 + key.size() + 4], &value, sizeof value);
  return describe_bytes(bytes);
}

using addition = std::function<void(gguf_outline&)>;

/// Calls `describe_model` on a copy of a golden model, with zeros for weights, to which `add` adds keys or
/// tensors.
model_description describe_with_more(const std::string& name, const addition& add) {
  const model_file golden = model_file::open(test::data_path("models/" + name + ".gguf"));
  gguf_outline outline;
  for (const auto& [key, value] : golden.keys().all()) {
    if (const auto* text = std::get_if<std::string>(&value)) outline.add_text(key, *text);
    if (const auto* count = std::get_if<std::int64_t>(&value)) outline.add_count(key, *count);
    if (const auto* real = std::get_if<double>(&value)) outline.add_real(key, static_cast<float>(*real));
  }
  for (const tensor_info& tensor : golden.tensors())
    outline.add_tensor(tensor.name, tensor.format, tensor.shape);
  add(outline);
  return describe_bytes(outline.header() + std::string(outline.data_size(), '\0'));
}

addition tensors(const std::vector<std::string>& names) {
  return [names](gguf_outline& outline) {
    for (const std::string& name : names)
      outline.add_tensor(name, weight_format::f32, std::array<std::int64_t, 1>{1});
  };
}

addition key(const std::string& name, const metadata_value& value) {
  return [name, value](gguf_outline& outline) {
    if (const auto* text = std::get_if<std::string>(&value)) outline.add_text(name, *text);
    if (const auto* flag = std::get_if<bool>(&value)) outline.add_flag(name, *flag);
    if (const auto* count = std::get_if<std::int64_t>(&value)) outline.add_count(name, *count);
    if (const auto* real = std::get_if<double>(&value)) outline.add_real(name, static_cast<float>(*real));
  };
}

}  // namespace

TEST_CASE("the n-gram hash gives Flash-Next's published rows") {
  ngram_hash hash{248044, 8, {23703573157769, 20109073645365, 8052911324071}, {}, {}};
  for (const int extra : {3, 23, 33, 47, 59, 63, 69, 77, 81, 93, 107, 147, 153, 159, 161, 171}) {
    hash.offsets.push_back(hash.sizes.empty() ? 0 : hash.offsets.back() + hash.sizes.back());
    hash.sizes.push_back(20'000'000 + extra);
  }
  for (const std::vector<token_id>& history : {std::vector<token_id>{248045}, {7, 248044, 248045}}) {
    CHECK(ngram_row(hash, history, 0) == 13'981'229);
    CHECK(ngram_row(hash, history, 1) == 30'076'798);
    CHECK(ngram_row(hash, history, 8) == 173'637'879);
    CHECK(ngram_row(hash, history, 15) == 312'970'430);
  }
}

TEST_CASE("past the trained length, RoPE has transformers' YaRN frequencies") {
  const model_description model =
      describe_model(test::data_path("models/llama.gguf"), {.max_context = 3 * 32768});
  for (const auto& [pair, expected] : {std::pair{0, 1.0},
                                       {14, 6.4938166e-3},
                                       {15, 4.2294781e-3},
                                       {19, 7.1640522e-4},
                                       {23, 1.0193187e-4},
                                       {24, 5.9275986e-5},
                                       {31, 4.7767089e-6}})
    CHECK(model.rope_frequencies[pair] / expected == doctest::Approx(1));
  CHECK(model.shape.attention.rope_gain == doctest::Approx(1.1098612));
  CHECK(model.warnings.size() == 1);
}

TEST_CASE("metadata that disagree with the tensors are refused by name") {
  using doctest::Contains;
  CHECK_THROWS_WITH_AS(describe_with("llama", "block_count", 4),
                       Contains("blk.3.attn_norm.weight is missing"), error);
  CHECK_THROWS_WITH_AS(describe_with("llama", "block_count", ~0U), Contains("llama.block_count"), error);
  CHECK_THROWS_WITH_AS(describe_with("llama", "attention.head_count", 0), Contains("head_count"), error);
  CHECK_THROWS_WITH_AS(describe_with("llama", "feed_forward_length", 64), Contains("ffn_gate"), error);
  CHECK_THROWS_WITH_AS(describe_with("qwen3moe", "expert_used_count", 9), Contains("changed.gguf"), error);
}

TEST_CASE("a tensor that would not be applied is refused by name") {
  for (const char* name : {"blk.0.ffn_down.scale", "blk.1.ffn_down_exps.scale", "blk.0.attn_q.bias",
                           "blk.1.attn_sinks.weight", "output.input_scale", "blk.2.attn_norm.weight"})
    CHECK_THROWS_WITH_AS(describe_with_more("qwen3moe", tensors({name})), doctest::Contains(name), error);
  CHECK_THROWS_WITH_AS(describe_with("llama", "block_count", 2), doctest::Contains("blk.2."), error);
}

TEST_CASE("the tensors of a vision encoder or a draft layer may go unused") {
  CHECK_NOTHROW(
      describe_with_more("qwen3moe", tensors({"v.blk.0.attn_out.bias", "mm.0.weight", "mtp.fc.weight"})));
  CHECK_NOTHROW(
      describe_with_more("qwen3moe", tensors({"blk.2.nextn.eh_proj.weight", "blk.2.attn_norm.weight"})));
}

TEST_CASE("a key that changes the arithmetic is refused by name, unless its value changes nothing") {
  using settings = std::vector<std::pair<std::string, metadata_value>>;
  for (const auto& setting : settings{{"prism.hadamard.version", std::int64_t{1}},
                                      {"prism.hadamard.axis", "input"},
                                      {"fork.weights.seed", std::int64_t{7}},
                                      {"granitemoe.expert_weights_scale", 2.5},
                                      {"granitemoe.expert_weights_norm", false},
                                      {"granitemoe.expert_gating_func", std::int64_t{2}},
                                      {"granitemoe.final_logit_softcapping", 30.0},
                                      {"granitemoe.attention.sliding_window", std::int64_t{4096}},
                                      {"granitemoe.attention.causal", false},
                                      {"granitemoe.rope.scaling.factor", 4.0},
                                      {"granitemoe.rope.scaling.finetuned", false},
                                      {"granitemoe.hidden_activation", "gelu"},
                                      {"granitemoe.not_invented_yet", std::int64_t{1}}})
    CHECK_THROWS_WITH_AS(describe_with_more("granitemoe", key(setting.first, setting.second)),
                         doctest::Contains(setting.first.c_str()), error);
  for (const auto& setting : settings{{"mradermacher.quantize_version", "2"},
                                      {"quantize.imatrix.entries_count", std::int64_t{926}},
                                      {"general.base_model.count", std::int64_t{1}},
                                      {"granitemoe.expert_shared_feed_forward_length", std::int64_t{0}},
                                      {"granitemoe.vision.block_count", std::int64_t{27}},
                                      {"granitemoe.expert_weights_scale", 1.0},
                                      {"granitemoe.attention.sliding_window", std::int64_t{32768}},
                                      {"granitemoe.attention.causal", true}})
    CHECK_NOTHROW(describe_with_more("granitemoe", key(setting.first, setting.second)));
}

TEST_CASE("gpt-oss's YaRN ramp has unrounded ends, and its sliding layers share it") {
  const model_description model = describe_model(test::data_path("models/families/gpt-oss.gguf"), {});
  REQUIRE(model.rope_frequencies.size() == 32);
  // 32 ln(4096 / (2 pi turns)) / ln 150000, for 32 turns and for one.
  constexpr double low = 8.0928, high = 17.3980;
  for (int pair = 0; pair < 32; ++pair) {
    const double slowed = std::clamp((pair - low) / (high - low), 0.0, 1.0);
    const double expected = std::pow(150'000, -pair / 32.0) * (1 - slowed + slowed / 32);
    CHECK(model.rope_frequencies[pair] / expected == doctest::Approx(1).epsilon(1e-3));
  }
  CHECK(model.sliding_rope_frequencies == model.rope_frequencies);
  CHECK(model.shape.sliding_attention.rope_gain == doctest::Approx(1.34657));
}

TEST_CASE("any wrong size of a tensor's dimension is refused") {
  std::mt19937 random(3);
  for (const char* key :
       {"embedding_length", "attention.head_count", "attention.head_count_kv", "attention.key_length",
        "expert_count", "expert_feed_forward_length", "expert_shared_feed_forward_length", "ssm.conv_kernel",
        "ssm.state_size", "ssm.group_count", "ssm.time_step_rank"}) {
    for (int attempt = 0; attempt < 6; ++attempt) {
      // The file's real values are all even and above zero, so zero and any odd value are wrong.
      const auto value = attempt == 0 ? 0 : static_cast<std::uint32_t>(random() >> random() % 32) | 1U;
      INFO(std::string(key), " = ", value);
      CHECK_THROWS_AS(describe_with("qwen3next", key, value), error);
    }
  }
}

}  // namespace strata::detail
