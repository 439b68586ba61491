// Layouts in which models are published: built-in draft layers, pruned models and Ollama's conversions.

#include "engine/jobs.hpp"
#include "engine/simulated_gpu.hpp"
#include "gguf/checks.hpp"
#include "gguf/edited_gguf.hpp"
#include "strata/engine.hpp"
#include "strata/runtime/teacher_forcer.hpp"

namespace strata::test {
namespace {

using detail::describe_model;
using integers = std::vector<std::int64_t>;

edited_gguf with_draft_layer(const std::string& name) {
  edited_gguf file(name + ".gguf");
  file.add("drafts/mtp-" + name + ".gguf");
  return file;
}

engine_options drafting_options() {
  engine_options options = test_options();
  options.window_rows = 4;
  options.prompt_chunk = 8;
  return options;
}

struct two_drafts {
  std::vector<std::size_t> positions;
  logit_rows first, second;
  logit_rows verified;  ///< The main model's logits for every token after the prefill.
};

/// Drafts twice in a row after a prefill and after decode windows of every size, which are all the paths that
/// fill the draft layer's KV cache.
two_drafts draft_along(const any_engine& engine, std::span<const token_id> tokens) {
  detail::teacher_forcer runner(engine.detail_scheduler());
  runner.prefill(tokens.first(11));
  runner.prefill(tokens.subspan(11, 6));
  two_drafts drafts;
  for (std::size_t at = 17, rows = 1; at <= 40; at += rows, rows = rows % 4 + 1) {
    drafts.positions.push_back(at - 1);
    runner.draft(tokens[at]);
    drafts.first.emplace_back(runner.logits(0).begin(), runner.logits(0).end());
    runner.draft(tokens[at + 1]);
    drafts.second.emplace_back(runner.logits(0).begin(), runner.logits(0).end());
    runner.verify(tokens.subspan(at, rows), static_cast<int>(rows));
    for (int row = 0; row < static_cast<int>(rows); ++row)
      drafts.verified.emplace_back(runner.logits(row).begin(), runner.logits(row).end());
  }
  return drafts;
}

void check_same_answers(any_engine drafting, const golden& model) {
  any_engine plain = open_engine(model.model, test_options());
  const generation_request requests[] = {
      {.prompt = tokens_from(model, 0, 19), .max_new_tokens = 24},
      {.prompt = tokens_from(model, 30, 5), .max_new_tokens = 24, .sampling = {.temperature = 1, .seed = 3}}};
  const std::shared_ptr<client> clients[] = {send(drafting, requests[0]), send(drafting, requests[1])};
  finish_all(drafting);
  CHECK(clients[0]->said == ask(plain, requests[0])->said);
  CHECK(clients[1]->said == ask(plain, requests[1])->said);

  // Whether a request verifies its drafts depends on measured times, so windows are also forced.
  REQUIRE(drafting.detail_runner().model().drafter);
  detail::teacher_forcer one_by_one(plain.detail_scheduler());
  const std::span tokens(model.tokens);
  one_by_one.prefill(tokens.first(11));
  one_by_one.prefill(tokens.subspan(11, 6));
  std::size_t at = 17;
  for (const std::vector<float>& row : draft_along(drafting, tokens).verified) {
    one_by_one.verify(tokens.subspan(at++, 1), 1);
    CHECK(std::ranges::equal(row, one_by_one.logits(0)));
  }
}

/// A copy of a tiny Qwen3.5 with the keys and tensor names that Ollama's converter writes.
edited_gguf as_from_ollama(const std::string& name, const integers& kv_heads) {
  edited_gguf file(name + ".gguf");
  file.keys.erase(name + ".attention.recurrent_layers");
  file.keys.erase(name + ".full_attention_interval");
  file.keys[name + ".attention.head_count_kv"] = kv_heads;
  for (const char* key : {".mrope_sections", ".rope.mrope_section", ".rope.dimension_sections"})
    file.keys[name + key] = integers{11, 11, 10};
  for (const char* key : {".rope.mrope_interleaved", ".ssm.v_head_reordered"}) file.keys[name + key] = true;
  if (name == "qwen35moe") file.keys[name + ".norm_top_k_prob"] = true;
  for (const char* key : {".vision.block_count", ".image_token_id", ".vision_start_token_id"})
    file.keys[name + key] = std::int64_t{1};
  for (std::size_t layer = 0; layer < kv_heads.size(); ++layer) {
    const std::string bare = "blk." + std::to_string(layer) + ".ssm_dt";
    if (const auto bias = file.tensors.extract(bare + ".bias")) file.tensors[bare] = bias.mapped();
  }
  file.tensors["v.blk.0.attn_q.weight"] = file.tensors["mtp.fc.weight"] = {};
  return file;
}

bool warns_of(const std::filesystem::path& model, std::string_view words) {
  const detail::model_description described = describe_model(model, drafting_options());
  return !described.drafter && described.warnings.size() == 1 &&
         described.warnings[0].find(words) != std::string::npos;
}

}  // namespace

TEST_CASE("Qwen3.5's draft layer, built in or separate, gives the logits of transformers' modules") {
  const scratch_folder folder;
  for (const std::string name : {"qwen35", "qwen35moe"}) {
    CAPTURE(name);
    const golden& model = golden_named(name);
    const logit_rows all =
        read_logits(data_path("models/drafts/mtp-" + name + ".logits.npy"), model.logits[0].size());
    engine_options options = drafting_options();
    const two_drafts built_in =
        draft_along(open_engine(with_draft_layer(name).save(folder / name), options), model.tokens);
    two_drafts expected;
    for (const std::size_t position : built_in.positions) {
      expected.first.push_back(all.at(2 * (position - 16)));
      expected.second.push_back(all.at(2 * (position - 16) + 1));
    }
    for (const divergence kl :
         {divergence_of(expected.first, built_in.first), divergence_of(expected.second, built_in.second)}) {
      CHECK(kl.median <= model.median_limit);
      CHECK(kl.mean <= model.mean_limit);
    }
    options.draft_file = data_path("models/drafts/mtp-" + name + ".gguf");
    CHECK(first_difference(built_in.second,
                           draft_along(open_engine(model.model, options), model.tokens).second) == -1);
  }
}

TEST_CASE("Qwen3.5's answers are the same with and without its draft layer") {
  const scratch_folder folder;
  for (const std::string name : {"qwen35", "qwen35moe"}) {
    CAPTURE(name);
    const std::filesystem::path path = with_draft_layer(name).save(folder / name);
    engine_options options = drafting_options();
    options.batch = 2;
    check_same_answers(open_engine(path, options), golden_named(name));
    options.expert_cache = 10;
    check_same_answers(open_engine(path, options), golden_named(name));
    // The simulated GPU computes as the CPU does, and replays graphs as a real one does.
    if (!has_gpu)
      check_same_answers(engine<storage::mmap, routing::exact, simulated_gpu>(path, options),
                         golden_named(name));
  }
}

TEST_CASE("a built-in draft layer that cannot be used is named in a warning") {
  const scratch_folder folder;
  edited_gguf incomplete = with_draft_layer("qwen35moe");
  incomplete.tensors.erase("blk.4.ffn_up_shexp.weight");
  CHECK(warns_of(incomplete.save(folder / "m"), "blk.4.ffn_up_shexp.weight is missing"));
  const detail::model_description kept = describe_model(folder / "m", drafting_options());
  const detail::model_description plain = describe_model(golden_named("qwen35moe").model, test_options());
  CHECK(kept.weights.size() == plain.weights.size());
  CHECK(kept.experts.size() == plain.experts.size());
  CHECK(kept.page_bytes == plain.page_bytes);
  CHECK(describe_model(folder / "m", test_options()).warnings.empty());

  edited_gguf other("qwen3moe.gguf");
  other.tensors["blk.2.nextn.eh_proj.weight"] = {};
  CHECK(warns_of(other.save(folder / "m"), "qwen3moe"));
  CHECK(warns_of(as_from_ollama("qwen35", {0, 2}).save(folder / "m"), "Ollama"));
  CHECK(describe_model(golden_named("qwen35").model, drafting_options()).warnings.empty());
}

TEST_CASE("GLM with the keys that come with its draft layer gives the same logits") {
  const scratch_folder folder;
  edited_gguf file("families/glm5-next.gguf");
  file.keys.erase("glm5-next.attention.indexer.types");
  file.keys.erase("glm5-next.attention.indexer.kpool_select_tail");
  file.keys["glm5-next.attention.indexer.index_share_mtp"] = true;
  file.keys["glm5-next.attention.head_count_kv"] = integers{0, 0, 1, 0, 1};
  file.keys["glm5-next.block_count"] = std::int64_t{5};
  file.keys["glm5-next.nextn_predict_layers"] = std::int64_t{1};
  file.tensors["blk.4.nextn.eh_proj.weight"] = {};
  const std::filesystem::path path = file.save(folder / "m");
  CHECK(warns_of(path, "glm5-next"));

  const std::vector<token_id> tokens{5, 17, 300, 42, 8, 99};
  any_engine usual = open_engine(data_path("models/families/glm5-next.gguf"), test_options());
  any_engine published = open_engine(path, test_options());
  CHECK(first_difference(logits_of(usual, tokens, logits_path::prompt),
                         logits_of(published, tokens, logits_path::prompt)) == -1);
}

TEST_CASE("a draft file for an architecture without a draft layer is refused for that reason") {
  engine_options options = drafting_options();
  options.draft_file = data_path("models/mtp-qwen4exp.gguf");
  check_refusal([&] { describe_model(data_path("models/families/gemma4.gguf"), options); },
                {"runs no draft layer for gemma4"});
}

TEST_CASE("Qwen3.5 in Ollama's layout gives the same logits") {
  const scratch_folder folder;
  for (const auto& [name, kv_heads] :
       std::map<std::string, integers>{{"qwen35", {0, 2}}, {"qwen35moe", {0, 0, 0, 1}}}) {
    const golden& model = golden_named(name);
    any_engine usual = open_engine(model.model, test_options());
    any_engine ollama = open_engine(as_from_ollama(name, kv_heads).save(folder / name), test_options());
    CHECK(first_difference(logits_of(usual, model.tokens, logits_path::prompt),
                           logits_of(ollama, model.tokens, logits_path::prompt)) == -1);
  }
}

TEST_CASE("a file in Ollama's layout is refused if it may mean something else") {
  const scratch_folder folder;
  const auto refused = [&](const edited_gguf& file, std::string_view cause) {
    check_refusal([&] { describe_model(file.save(folder / "m"), {}); }, {cause});
  };
  for (const integers& kv_heads : {integers{}, {0, 0}, {1, 2}, {0, 8}, {-1, 2}})
    refused(as_from_ollama("qwen35", kv_heads), "head_count_kv");
  edited_gguf file = as_from_ollama("qwen35moe", {0, 0, 0, 1});
  file.keys["qwen35moe.norm_top_k_prob"] = false;
  refused(file, "norm_top_k_prob");
  file.keys.erase("qwen35moe.ssm.v_head_reordered");
  refused(file, "Ollama's layout");
}

TEST_CASE("a pruned model drafts with as many of its draft layer's experts as it has itself") {
  const scratch_folder folder;
  const golden& model = golden_named("qwen4exp");
  edited_gguf sidecar("mtp-qwen4exp.gguf");
  // Doubles the experts. The added ones are in another order, and their router's rows are not.
  for (auto& [name, tensor] : sidecar.tensors) {
    const std::size_t half = tensor.bytes.size() / 2;
    if (name.ends_with("_exps.weight")) {
      tensor.shape[2] *= 2;
      tensor.bytes += tensor.bytes.substr(half) + tensor.bytes.substr(0, half);
    } else if (name.ends_with("ffn_gate_inp.weight")) {
      tensor.shape[1] *= 2;
      tensor.bytes += std::string(tensor.bytes);
    }
  }
  sidecar.keys["qwen4exp.expert_count"] = std::int64_t{32};

  engine_options options = drafting_options();
  options.expert_cache = 24;
  options.draft_file = data_path("models/mtp-qwen4exp.gguf");
  const two_drafts expected = draft_along(open_engine(model.model, options), model.tokens);
  options.draft_file = sidecar.save(folder / "more");
  CHECK(first_difference(expected.second,
                         draft_along(open_engine(model.model, options), model.tokens).second) == -1);
  CHECK(describe_model(model.model, options).warnings.at(0).find("16 of its 32 experts") !=
        std::string::npos);
  check_same_answers(open_engine(model.model, options), model);

  sidecar.keys["qwen4exp.expert_count"] = std::int64_t{8};
  options.draft_file = sidecar.save(folder / "fewer");
  check_refusal([&] { describe_model(model.model, options); }, {"8 experts, fewer than the model's 16"});
}

}  // namespace strata::test
