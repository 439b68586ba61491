// A registration lasts for the whole process, so each test registers a name of its own and loads a copy of a
// golden model whose architecture has been renamed to it.

#include <doctest/doctest.h>

#include <atomic>
#include <cmath>
#include <cstring>
#include <sstream>
#include <thread>

#include "strata/gguf/model_file.hpp"
#include "strata/gguf/writer.hpp"
#include "strata/model/architecture.hpp"
#include "strata/strata.hpp"
#include "support/files.hpp"

namespace strata {
namespace {

using doctest::Contains;

tensor_mapping fused_qkv() { return {"attn_qkv", {"attn_q", "attn_k", "attn_v"}}; }
tensor_mapping fused_gate_up() { return {"ffn_up", {"ffn_gate", "ffn_up"}}; }
model_layout phi3_layout() { return {.tensors = {fused_qkv(), fused_gate_up()}}; }

std::string unused_name() {
  static int count = 0;
  return "own" + std::to_string(++count);
}

/// A copy of a golden model under a newly registered architecture.
class own_model {
 public:
  using layout_function = std::function<model_layout(const model_keys&)>;

  /// `change` may add keys, given the prefix for them. Only tensors whose names start with `kept` are copied.
  own_model(const std::string& golden, const layout_function& layout,
            const std::function<void(detail::gguf_outline&, const std::string&)>& change = {},
            std::string_view kept = "") {
    const std::string name = unused_name();
    register_architecture(name, layout);
    const auto source = detail::model_file::open(test::data_path("models/" + golden + ".gguf"));
    detail::gguf_outline outline;
    outline.add_text("general.architecture", name);
    for (const auto& [key, value] : source.keys().all()) {
      if (key == "general.architecture") continue;
      const std::string renamed = key.starts_with(golden + '.') ? name + key.substr(golden.size()) : key;
      if (const auto* text = std::get_if<std::string>(&value)) outline.add_text(renamed, *text);
      if (const auto* count = std::get_if<std::int64_t>(&value)) outline.add_count(renamed, *count);
      if (const auto* real = std::get_if<double>(&value))
        outline.add_real(renamed, static_cast<float>(*real));
      if (const auto* texts = std::get_if<std::vector<std::string>>(&value))
        outline.add_texts(renamed, *texts);
      if (const auto* list = std::get_if<std::vector<std::int64_t>>(&value))
        outline.add_integers(renamed, std::vector<std::int32_t>(list->begin(), list->end()));
    }
    if (change) change(outline, name + '.');
    std::vector<std::byte> weights;
    for (const detail::tensor_info& tensor : source.tensors()) {
      if (!tensor.name.starts_with(kept)) continue;
      outline.add_tensor(tensor.name, tensor.format, tensor.shape);
      weights.resize(weights.size() + tensor.bytes);
      source.read(tensor, 0, std::span(weights).last(tensor.bytes));
    }
    detail::gguf_writer writer(folder_ / "own.gguf", outline);
    writer.write(weights);
    writer.finish();
  }

  own_model(const std::string& golden, const model_layout& layout)
      : own_model(golden, [layout](const model_keys&) { return layout; }) {}

  any_engine open(engine_options options = {}) const {
    options.max_context = 256;
    return open_engine(folder_ / "own.gguf", options);
  }

 private:
  test::scratch_folder folder_;
};

std::vector<float> logits_of(any_engine engine, logits_path path = logits_path::decode) {
  std::istringstream text(test::read_file(test::data_path("models/phi3.tokens")));
  std::vector<token_id> tokens;
  for (std::string id; std::getline(text, id, ',');) tokens.push_back(std::stoi(id));
  std::vector<float> all;
  engine.logits(tokens, path,
                [&](std::span<const float> row) { all.insert(all.end(), row.begin(), row.end()); });
  return all;
}

/// The root mean square difference from the logits that transformers computes, whose deviation is about 2.
double phi3_error(const model_layout& layout) {
  const std::vector<float> actual = logits_of(own_model("phi3", layout).open());
  const std::string bytes = test::read_file(test::data_path("models/phi3.logits.f32"));
  std::vector<float> expected(actual.size());
  REQUIRE(bytes.size() == expected.size() * sizeof(float));
  std::memcpy(expected.data(), bytes.data(), bytes.size());
  double sum = 0;
  for (std::size_t i = 0; i < actual.size(); ++i) sum += std::pow(actual[i] - expected[i], 2);
  return std::sqrt(sum / static_cast<double>(actual.size()));
}

void open_phi3(const std::vector<tensor_mapping>& tensors) {
  own_model("phi3", model_layout{.tensors = tensors}).open();
}

model_layout default_layout(const model_keys& /*keys*/) { return {}; }

}  // namespace

TEST_CASE("a file of an architecture that is not registered is refused by name") {
  CHECK_THROWS_WITH_AS(open_engine(test::data_path("models/phi3.gguf")),
                       Contains("\"phi3\" is not supported"), error);
}

TEST_CASE("a name is registered once, and needs a layout function") {
  const std::string name = unused_name();
  CHECK_THROWS_AS(register_architecture(name, nullptr), usage_error);
  CHECK_THROWS_AS(register_architecture("", default_layout), usage_error);
  register_architecture(name, default_layout);
  CHECK_THROWS_WITH_AS(register_architecture(name, default_layout), Contains(name.c_str()), usage_error);
  CHECK_THROWS_WITH_AS(register_architecture("llama", default_layout), Contains("llama"), usage_error);
}

TEST_CASE("when threads race to register the same names, each name is accepted once") {
  constexpr int names = 20;
  std::atomic<int> refused = 0;
  const auto register_all = [&] {
    for (int i = 0; i < names; ++i) {
      try {
        register_architecture("raced" + std::to_string(i), default_layout);
      } catch (const usage_error&) {
        ++refused;
      }
    }
  };
  std::thread other(register_all);
  register_all();
  other.join();
  CHECK(refused.load() == names);
}

TEST_CASE("only the right layout gives transformers' logits") {
  CHECK(phi3_error(phi3_layout()) < 0.1);
  CHECK(phi3_error({.tensors = {{"attn_qkv", {"attn_q", "attn_v", "attn_k"}}, fused_gate_up()}}) > 0.5);
  CHECK(phi3_error({.tensors = {fused_qkv(), {"ffn_up", {"ffn_up", "ffn_gate"}}}}) > 0.5);
  CHECK(phi3_error({.rope_adjacent_pairs = true, .tensors = phi3_layout().tensors}) > 0.5);
}

TEST_CASE("a mapping that does not fit the file is refused by name") {
  CHECK_THROWS_WITH_AS(open_phi3({fused_gate_up()}), Contains("blk.0.attn_q.weight is missing"), error);
  CHECK_THROWS_WITH_AS(open_phi3({fused_qkv(), {"ffn_up", {"ffn_gate"}}}),
                       Contains("blk.0.ffn_up.weight is 128 x"), error);
  CHECK_THROWS_WITH_AS(
      open_phi3({{"attn_qkv", {"attn_q", "attn_k", "attn_v", "attn_output"}}, fused_gate_up()}),
      Contains("blk.0.attn_qkv.weight has 256 rows"), error);
  CHECK_THROWS_WITH_AS(open_phi3({fused_qkv(), {"ffn_up", {"ffn_gate", "ffn_up", "ffn_down"}}}),
                       Contains("blk.0.ffn_up.weight is 128 x"), error);
}

TEST_CASE("a layout that makes no sense is refused") {
  CHECK_THROWS_WITH_AS(open_phi3({fused_qkv(), fused_qkv()}), Contains("attn_q twice"), usage_error);
  CHECK_THROWS_WITH_AS(open_phi3({fused_qkv(), {"ffn_up", {"ffn_gate", "ffn_up", "ffn_side"}}}),
                       Contains("ffn_side"), usage_error);
  CHECK_THROWS_WITH_AS(open_phi3({{"attn_norm", {"attn_norm", "ffn_norm"}}}), Contains("stacks attn_norm"),
                       usage_error);
  CHECK_THROWS_WITH_AS(own_model("qwen3", model_layout{.logit_scale = -1}).open(), Contains("logit scale"),
                       error);
}

TEST_CASE("a tensor that a registered layout leaves unused is refused by name") {
  CHECK_THROWS_WITH_AS(open_phi3({fused_qkv(), fused_gate_up(), {"attn_norm", {"ffn_norm"}}}),
                       Contains("blk.0.ffn_norm.weight"), error);
}

TEST_CASE("a key of a registered architecture must be read or ignored") {
  const auto add_keys = [](detail::gguf_outline& outline, const std::string& prefix) {
    outline.add_flag(prefix + "a_flag", true);
    outline.add_count(prefix + "a_count", 7);
    outline.add_real(prefix + "a_real", 0.5F);
    outline.add_text(prefix + "a_text", "x");
  };
  const auto open_without = [&](const std::string& skipped) {
    const auto layout = [skipped](const model_keys& keys) {
      if (skipped != "a_flag") CHECK(keys.flag("a_flag", false));
      if (skipped != "a_count") CHECK(keys.integer("a_count", 1, 9, 3) == 7);
      if (skipped != "a_real") CHECK(keys.real("a_real", 1) == 0.5F);
      if (skipped != "a_text") keys.ignore("a_text");
      CHECK(keys.integer("absent", 1, 9, 3) == 3);
      return phi3_layout();
    };
    own_model("phi3", layout, add_keys).open();
  };
  CHECK_NOTHROW(open_without(""));
  for (const char* key : {"a_flag", "a_count", "a_real", "a_text"})
    CHECK_THROWS_WITH_AS(open_without(key), Contains(key), error);
}

TEST_CASE("a file of a registered architecture without layers is refused as a vocabulary") {
  CHECK_THROWS_WITH_AS(own_model("phi3", default_layout, {}, "token_embd").open(),
                       Contains("holds only a vocabulary"), error);
}

TEST_CASE("placement does not change a bit of a registered architecture's logits") {
  const own_model dense("phi3", phi3_layout());
  const own_model moe("qwen3moe", model_layout{.moe = true});
  for (const logits_path path : {logits_path::prompt, logits_path::decode}) {
    CHECK(logits_of(dense.open({.threads = 1}), path) ==
          logits_of(dense.open({.cards = {{}, {}}, .layer_split = {1}, .threads = 2}), path));
    CHECK(logits_of(moe.open({.storage = storage_kind::resident, .threads = 1}), path) ==
          logits_of(moe.open({.storage = storage_kind::mmap, .threads = 2, .expert_cache = 4}), path));
  }
}

}  // namespace strata
