// What is decided from a GGUF's header, before any weights are downloaded.

#include "gguf/edited_gguf.hpp"
#include "mock_hub.hpp"
#include "strata/hub/found_model.hpp"
#include "strata/model/architecture.hpp"
#include "strata/model/description.hpp"

using namespace strata::detail;
using namespace strata::test;
namespace fs = std::filesystem;

namespace {

/// A tiny model with a header of 1.5 MiB, which takes two requests, and with 4 MiB of unused weights.
edited_gguf large_model() {
  edited_gguf file("qwen3.gguf");
  file.keys["general.description"] = std::string(3 << 19, 'x');
  file.tensors["v.padding"] = {.shape = {1 << 20, 1, 1, 1}, .bytes = std::string(4 << 20, '\0')};
  return file;
}

fs::path fetched(const mock_hub& hub, fetch what) { return resolve_model("hf:o/r", {}, hub.settings, what); }

void check_only_header_was_fetched(const mock_hub& hub) {
  CHECK(hub.requests("cdn None bytes=0-1048575 ") > 0);
  CHECK(hub.requests("cdn ") ==
        hub.requests("cdn None bytes=0-1048575 ") + hub.requests("cdn None bytes=1048576-2097151 "));
  CHECK(!fs::exists(hub.cached() / "blobs"));
}

}  // namespace

TEST_CASE("a model that Strata cannot run is refused from its header") {
  const mock_hub hub;
  const fs::path published = hub.repository() / "m-Q4_0.gguf";
  edited_gguf file = large_model();
  std::string cause;
  SUBCASE("its architecture") { file.keys["general.architecture"] = cause = "mamba"; }
  SUBCASE("its pre-tokenizer") { file.keys["tokenizer.ggml.pre"] = cause = "tekken"; }
  SUBCASE("its tokenizer") {
    file.keys["tokenizer.ggml.model"] = std::string("llama"), cause = "SentencePiece";
  }
  SUBCASE("a tensor") { file.tensors[cause = "blk.0.attn_q.bias"] = {}; }
  SUBCASE("a format") { cause = "type 34"; }
  std::string bytes = read_file(file.save(published));
  // A tensor's type follows its name, its rank and its four dimensions.
  if (cause == "type 34")
    write_file(published, bytes.replace(bytes.find("v.padding") + 9 + 4 + 32, 1, 1, char{34}));

  check_refusal([&] { pull_model("hf:o/r", {}, hub.settings); }, {"hf:o/r/m-Q4_0.gguf", cause});
  check_refusal([&] { fetched(hub, fetch::runnable); }, {cause});
  check_refusal([&] { fetched(hub, fetch::headers); }, {cause});
  check_only_header_was_fetched(hub);

  // It can still be downloaded to be inspected, and a pull fails even then.
  CHECK(read_file(fetched(hub, fetch::anything)) == read_file(published));
  check_refusal([&] { pull_model("hf:o/r", {}, hub.settings); }, {cause});
}

TEST_CASE("a registered architecture is downloaded") {
  const mock_hub hub;
  edited_gguf file("qwen3.gguf");
  for (const auto& [key, value] : metadata::entries(file.keys))
    if (key.starts_with("qwen3.")) file.keys["own" + key.substr(5)] = file.keys.extract(key).mapped();
  file.keys["general.architecture"] = std::string("own");
  const fs::path published = file.save(hub.repository() / "m.gguf");
  check_refusal([&] { pull_model("hf:o/r", {}, hub.settings); }, {"architecture"});
  strata::register_architecture("own", [](const strata::model_keys&) { return strata::model_layout{}; });
  CHECK(read_file(pull_model("hf:o/r", {}, hub.settings)) == read_file(published));
  hub.misbehave("");
  pull_model("hf:o/r", {}, hub.settings);
  CHECK(hub.requests("cdn ") == 0);
}

TEST_CASE("a header arrives despite network faults, and is never taken for the model") {
  const mock_hub hub;
  const fs::path published = large_model().save(hub.repository() / "m.gguf");
  const std::string header = read_file(fetched(hub, fetch::headers));
  check_only_header_was_fetched(hub);
  CHECK(header.size() < 1600 << 10);
  for (const char* fault : {"no-ranges", "halve"}) {
    hub.misbehave(fault);
    CHECK(read_file(fetched(hub, fetch::headers)) == header);
  }
  hub.misbehave("down-on-resume");
  check_refusal([&] { fetched(hub, fetch::headers); }, {"503"});
  hub.misbehave("");
  CHECK(read_file(fetched(hub, fetch::runnable)) == read_file(published));
  CHECK(!model_file::open(fetched(hub, fetch::headers)).is_header_only());
}

TEST_CASE("the headers of all shards describe a model as its files do") {
  const mock_hub hub;
  for (const char* shard : {"1", "2", "3"})
    fs::copy(data_path(std::string("models/qwen4exp-mixed-0000") + shard + "-of-00003.gguf"),
             hub.repository());
  const model_description real = describe_model(hub.repository(), {});
  const model_description planned = describe_model(fetched(hub, fetch::headers), {});
  CHECK(planned.files.front()->is_header_only());
  CHECK(total_bytes(planned.experts) == total_bytes(real.experts));
  CHECK(planned.weights.size() == real.weights.size());
  CHECK(!fs::exists(hub.cached() / "blobs"));
}

TEST_CASE("a repository's draft models are not taken for the model") {
  const mock_hub hub;
  hub.publish({"dflash-m-Q4_K_M.gguf", "eagle3-m-Q8_0.gguf", "DSpark-m-Q8_0.gguf", "m-Q8_0.gguf"});
  for (const char* spec : {"hf:o/r", "hf:o/r:Q8_0"}) CHECK(hub.pull(spec).filename() == "m-Q8_0.gguf");
}

TEST_CASE("a draft model is known by its header, whatever its name") {
  const mock_hub hub;
  const auto publish_draft = [&](const char* name, const std::string& architecture) {
    edited_gguf file("qwen3.gguf");
    file.keys["general.architecture"] = architecture;
    file.save(hub.repository() / name);
  };
  publish_draft("m-dflash-Q4_K_M.gguf", "dflash");
  publish_draft("dflash/m-Q4_K_M.gguf", "dflash");
  publish_draft("m.EAGLE3.Q8_0.gguf", "eagle3");
  publish_draft("gemma-4-assistant-Q4_0.gguf", "gemma4-assistant");
  fs::copy(data_path("models/drafts/mtp-qwen35.gguf"), hub.repository() / "m-MTP-Q4_K_S.gguf");
  const fs::path model = edited_gguf("qwen3.gguf").save(hub.repository() / "m-assistant-Q8_0.gguf");

  CHECK(hub.resolve("hf:o/r:m-dflash-Q4_K_M.gguf").filename() == "m-dflash-Q4_K_M.gguf");
  const std::string folder = hub.repository().string();
  for (const std::string& spec :
       std::vector<std::string>{"hf:o/r", "hf:o/r:Q8_0", folder, folder + ":Q8_0"}) {
    CHECK(model_file::open(hub.resolve(spec)).shard(0).path().filename() == model.filename());
    CHECK(model_file::open(hub.pull(spec)).shard(0).path().filename() == model.filename());
  }
}

TEST_CASE("a repository's own draft layer is downloaded if it fits, and then found in the cache") {
  const mock_hub hub;
  edited_gguf trunk("qwen35moe.gguf");
  trunk.save(hub.repository() / "Q4_K_M/m.gguf");
  hub.publish({"mtp-damaged-Q4_K_M.gguf"});
  fs::copy(data_path("models/drafts/mtp-qwen35.gguf"), hub.repository() / "mtp-other-Q4_0.gguf");
  std::string name;
  SUBCASE("above the model") { name = "mtp-m-Q8_0.gguf"; }
  SUBCASE("in a folder") { name = "MTP/mtp-m-Q8_0.gguf"; }
  const fs::path published = edited_gguf("drafts/mtp-qwen35moe.gguf").save(hub.repository() / name);
  const fs::path model = hub.pull("hf:o/r"), snapshot = model.parent_path().parent_path();
  const auto find = [&](bool asks_hub, fetch what) {
    return find_draft_layer({model, "hf:o/r", asks_hub}, {}, {}, hub.settings, what);
  };
  CHECK(model_file::open(find(true, fetch::headers).value_or("")).is_header_only());
  CHECK(!find(false, fetch::runnable));
  CHECK(pull_draft_layer("hf:o/r", model, {}, {}, hub.settings) == snapshot / name);
  CHECK(read_file(snapshot / name) == read_file(published));
  CHECK(!fs::exists(snapshot / "mtp-other-Q4_0.gguf"));
  hub.misbehave("down");
  CHECK(find(false, fetch::runnable) == snapshot / name);
  CHECK(hub.requests("hub ") == 0);
  CHECK(find(true, fetch::runnable) == snapshot / name);

  trunk.add("drafts/mtp-qwen35moe.gguf");
  CHECK(!pull_draft_layer("hf:o/r", trunk.save(hub.folder / "built-in.gguf"), {}, {}, hub.settings));
}

TEST_CASE("the user is told why a draft layer is passed over") {
  const scratch_folder folder;
  edited_gguf file("qwen35moe.gguf");
  const edited_gguf layer("drafts/mtp-qwen35moe.gguf");
  std::string cause;
  bool drafts = false;
  SUBCASE("a broken one in the model's file, beside a good one") {
    file.add("drafts/mtp-qwen35moe.gguf");
    file.tensors.erase(cause = "blk.4.ffn_up_shexp.weight");
    layer.save(folder / "mtp-m.gguf");
    drafts = true;
  }
  SUBCASE("one that was stripped from the model's file") {
    for (const auto& [key, value] : layer.keys) file.keys[key] = value;
    cause = "none of its tensors";
  }
  SUBCASE("a file that holds none") {
    file.save(folder / "mtp-m.gguf");
    cause = "holds no draft layer";
  }
  SUBCASE("a file beside a model that cannot draft") {
    file = edited_gguf("qwen3.gguf");
    file.save(folder / "mtp-m.gguf");
    cause = "runs no draft layer";
  }
  std::string log;
  const found_model found(file.save(folder / "m.gguf").string(), {},
                          [&](std::string_view line) { log += line; });
  CHECK(found.description.drafter.has_value() == drafts);
  CHECK(log.find(cause) != log.npos);
  CHECK(log.find("draft_file") == log.npos);
}

TEST_CASE("a model on disk gets no plan if Strata lacks its tokenizer") {
  const scratch_folder folder;
  edited_gguf file("qwen3.gguf");
  file.keys["tokenizer.ggml.model"] = std::string("llama");
  const std::string path = file.save(folder / "m.gguf").string();
  check_refusal([&] { const found_model found(path, {}, [](std::string_view) {}, fetch::headers); },
                {"SentencePiece"});
}

TEST_CASE("draft layers that do not fit are passed over, with a warning unless they are another model's") {
  const scratch_folder folder;
  const fs::path model = folder / "m/model.gguf";
  edited_gguf unusable("mtp-qwen4exp.gguf");
  unusable.tensors = {{"mtp.fc_hidden.weight", {}}};
  unusable.save(folder / "m/mtp-q2_0.gguf");
  fs::copy(data_path("models/qwen4exp.gguf"), model);
  fs::copy(data_path("models/drafts/mtp-qwen35.gguf"), folder / "m/mtp-other-Q4_0.gguf");
  std::vector<std::string> warnings;
  const auto find = [&] {
    warnings.clear();
    return find_draft_layer({model}, {}, [&](std::string_view line) { warnings.emplace_back(line); },
                            {.offline = true});
  };
  CHECK(!find());
  fs::create_directories(folder / "MTP");
  for (const char* name : {"MTP/mtp-m-Q8_0.gguf", "m/mtp-m-Q8_0.gguf"}) {
    fs::copy(data_path("models/mtp-qwen4exp.gguf"), folder / name);
    CHECK(find() == folder / name);
    REQUIRE(warnings.size() == 1);
    CHECK(warnings[0].starts_with("Not drafting with mtp-q2_0.gguf"));
  }
}
