#include <doctest/doctest.h>

#include <random>

#include "strata/core/error.hpp"
#include "strata/model/lookups.hpp"
#include "support/files.hpp"

namespace strata::detail {
namespace {

model_description describe_bytes(const std::string& bytes) {
  const test::scratch_folder folder;
  test::write_file(folder / "changed.gguf", bytes);
  return describe_model(folder / "changed.gguf", {});
}

/// Describes a copy of a golden model in which the 32 bits of one key's value are changed.
model_description describe_with(const std::string& name, const std::string& key, std::uint32_t value) {
  std::string bytes = test::read_file(test::data_path("models/" + name + ".gguf"));
  const std::size_t at = bytes.find(name + '.' + key + '\x04');
  REQUIRE(at != std::string::npos);
  std::memcpy(&bytes[at + name.size() + 1 + key.size() + 4], &value, sizeof value);
  return describe_bytes(bytes);
}

/// Describes a copy of a golden model in which a tensor that it can do without has another name, as long.
model_description describe_with_tensor(const std::string& name) {
  const std::string spare = "blk.0.attn_q_norm.weight";
  REQUIRE(name.size() == spare.size());
  std::string bytes = test::read_file(test::data_path("models/qwen3moe.gguf"));
  return describe_bytes(bytes.replace(bytes.find(spare), spare.size(), name));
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

TEST_CASE("past the trained length, rope has transformers' YaRN frequencies") {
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

TEST_CASE("a bias that would not be applied is refused by name, unless it is a vision encoder's") {
  for (const char* name : {"blk.0.ffn_down_exps.bias", "blk.1.ffn_gate_exps.bias"})
    CHECK_THROWS_WITH_AS(describe_with_tensor(name), doctest::Contains(name), error);
  CHECK_NOTHROW(describe_with_tensor("v.blk.0.attn_output.bias"));
}

TEST_CASE("any wrong size of a tensor's dimension is refused") {
  std::mt19937 random(3);
  for (const char* key :
       {"embedding_length", "attention.head_count", "attention.head_count_kv", "attention.key_length",
        "expert_count", "expert_feed_forward_length", "expert_shared_feed_forward_length", "ssm.conv_kernel",
        "ssm.state_size", "ssm.group_count", "ssm.time_step_rank"}) {
    for (int attempt = 0; attempt < 6; ++attempt) {
      // Every true value is even.
      const auto value = attempt == 0 ? 0 : static_cast<std::uint32_t>(random() >> random() % 32) | 1U;
      INFO(std::string(key), " = ", value);
      CHECK_THROWS_AS(describe_with("qwen3next", key, value), error);
    }
  }
}

}  // namespace strata::detail
