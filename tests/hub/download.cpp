#include <thread>

#include "mock_hub.hpp"
#include "strata/gguf/model_file.hpp"
#include "strata/gguf/writer.hpp"

using namespace strata::detail;
using namespace strata::test;
namespace fs = std::filesystem;

namespace {

constexpr std::string_view model = "m-Q8_0.gguf";
constexpr std::string_view model_sha256 =
    "8725f70b5c3a0472d31253894cfffbbdc6a53e484c896e0780f74630ce9b0d96";  // By sha256sum.

}  // namespace

TEST_CASE("all shards of a quant arrive in the standard layout, and then need no hub") {
  mock_hub hub;
  hub.publish({model, "mmproj-Q4_K_M.gguf", "MTP/mtp-m-Q4_K_M.gguf", "Q4_K_M/m é#-Q4_K_M-00001-of-00002.gguf",
               "Q4_K_M/m é#-Q4_K_M-00002-of-00002.gguf"});
  std::uint64_t finished = 0;
  const fs::path first = resolve_model(
      "hf:o/r", [&](std::string_view, std::uint64_t done, std::uint64_t total) { finished += done == total; },
      hub.settings);
  const fs::path snapshot = hub.cached() / "snapshots" / read_file(hub.cached() / "refs/main");
  CHECK(first == snapshot / "Q4_K_M/m é#-Q4_K_M-00001-of-00002.gguf");
  CHECK(read_file(snapshot / "Q4_K_M/m é#-Q4_K_M-00002-of-00002.gguf") ==
        "Q4_K_M/m é#-Q4_K_M-00002-of-00002.gguf");
  CHECK(finished == 2);
  CHECK(hub.requests("cdn ") == 3);  // A look at the header, and then each shard.
  CHECK(fs::read_symlink(hub.resolve("hf:o/r:q8_0")) == fs::path("../../blobs") / model_sha256);
  check_refusal<strata::usage_error>([&] { hub.resolve("hf:o/r:Q5_K"); }, {"Q5_K", "Q4_K_M, Q8_0"});
  check_refusal([&] { hub.resolve("hf:o/other"); }, {"hf:o/other", "404"});

  hub.misbehave("down");
  CHECK(hub.resolve("hf:o/r:Q4_K_M") == first);
  CHECK(hub.requests("hub ") == 0);
  CHECK(hub.pull("hf:o/r") == first);
  fs::remove(snapshot / "Q4_K_M/m é#-Q4_K_M-00002-of-00002.gguf");
  check_refusal([&] { hub.resolve("hf:o/r:Q4_K_M"); }, {"hf:o/r", "network"});

  hub.misbehave("");
  hub.settings.offline = true;
  check_refusal([&] { hub.resolve("hf:o/r:Q4_K_M"); }, {"HF_HUB_OFFLINE"});
  CHECK(hub.requests("hub ") == 0);
}

TEST_CASE("a mirror is trusted by the certificate that a variable names") {
  mock_hub hub("https");
  hub.publish({model});
  const auto names = {"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"};
  for (const char* name : names) ::unsetenv(name);
  check_refusal([&] { hub.pull("hf:o/r"); }, {"SSL_CERT_FILE"});
  for (const char* name : names) {
    ::setenv(name, (hub.folder / "certificate.pem").c_str(), 1);
    hub.settings.certificates = hub_settings::from_environment().certificates;
    ::unsetenv(name);
    fs::remove_all(hub.cached());
    CHECK(read_file(hub.pull("hf:o/r")) == model);
  }
}

TEST_CASE("a 429 is retried after the requested wait, unless the wait is very long") {
  mock_hub hub;
  hub.publish({model});
  hub.misbehave("long-wait");
  check_refusal([&] { hub.resolve("hf:o/r"); }, {"429", "3600 seconds"});
  CHECK(hub.requests("hub ") == 1);
  hub.misbehave("retry-after rate-limit");
  CHECK(read_file(hub.resolve("hf:o/r")) == model);
  CHECK(hub.requests("/revision/main") == 2);
  CHECK(hub.requests("cdn ") == 2);
}

TEST_CASE("a pull follows a new revision, and fetches only what changed") {
  const mock_hub hub;
  hub.publish({model});
  const fs::path old = hub.resolve("hf:o/r");
  hub.publish({"README.md"});
  CHECK(hub.pull("hf:o/r") != old);
  CHECK(hub.requests("cdn ") == 1);

  write_file(hub.repository() / model, "quantised again");
  CHECK(read_file(hub.resolve("hf:o/r")) == std::string(model));
  fs::resize_file(hub.pull("hf:o/r"), 3);
  hub.pull("hf:o/r");
  CHECK(read_file(hub.resolve("hf:o/r")) == "quantised again");
}

TEST_CASE("a download survives network faults") {
  const mock_hub hub;
  hub.publish({model});
  const fs::path partial = hub.cached() / "blobs" / (std::string(model_sha256) + ".incomplete");
  const auto check_download = [&](std::string_view faults, int requests) {
    hub.misbehave(faults);
    CHECK(read_file(hub.resolve("hf:o/r")) == std::string(model));
    CHECK(hub.requests("cdn ") == requests);
    fs::remove_all(hub.cached());
    fs::create_directories(partial.parent_path());
  };
  check_download("drop", 3);

  hub.misbehave("drop down-on-resume");
  check_refusal([&] { hub.resolve("hf:o/r"); }, {model, "503", "resume"});
  CHECK(read_file(partial) == "m-Q8");
  check_download("", 1);
  CHECK(hub.requests("cdn None bytes=4- ") == 1);

  write_file(partial, "m-Q8");
  check_download("no-ranges", 1);
  write_file(partial, "junk");
  check_download("", 2);
  write_file(partial, "longer than the file itself");
  check_download("", 1);
  write_file(partial, model);
  check_download("", 0);
}

TEST_CASE("two programs that want one file fetch it once") {
  const mock_hub hub;
  hub.publish({model});
  std::thread other([&] { CHECK_NOTHROW(hub.resolve("hf:o/r")); });
  CHECK_NOTHROW(hub.resolve("hf:o/r"));
  other.join();
  CHECK(hub.requests("cdn ") == 1);
}

TEST_CASE("wrong bytes and wrong names never enter the cache") {
  const mock_hub hub;
  hub.publish({model});
  const auto check_fault = [&](std::string_view fault, std::string_view cause) {
    hub.misbehave(fault);
    check_refusal([&] { hub.resolve("hf:o/r"); }, {cause});
    CHECK(!fs::exists(hub.cached() / "snapshots"));
    CHECK(fs::is_empty(hub.cached() / "blobs"));
  };
  check_fault("corrupt", "does not match its checksum");
  check_fault("overlong", "sent more");
  check_fault("bad-checksum", "checksum");
  check_fault("bad-commit", "commit");
  check_fault("vast", "free");
  CHECK(hub.requests("/resolve/") == 0);

  hub.misbehave("bad-names");
  for (const char* spec : {"hf:o/r:Q2_K", "hf:o/r:Q3_K", "hf:o/r:Q5_K"})
    check_refusal([&] { hub.resolve(spec); }, {"choose one of Q8_0"});
  for (const char* spec : {"hf:", "hf:r", "hf:../r", "hf:o/r/x", "hf:o/r?x", "hf:o/\nr"})
    check_refusal<strata::usage_error>([&] { hub.resolve(spec); }, {"hf:OWNER/REPO"});
}

TEST_CASE("the token goes to the hub, and not on to where it redirects") {
  mock_hub hub;
  hub.publish({model});
  hub.misbehave("gated");
  check_refusal([&] { hub.resolve("hf:o/r"); }, {"401", "set HF_TOKEN"});
  hub.settings.token = "secret\r\nRange: bytes=1-";
  check_refusal([&] { hub.resolve("hf:o/r"); }, {"correct HF_TOKEN"});
  hub.settings.token = "secret";
  CHECK(read_file(hub.resolve("hf:o/r")) == std::string(model));
  CHECK(hub.requests("cdn None ") == 1);
  CHECK(hub.requests("cdn Bearer") == 0);
}

TEST_CASE("a repository without a GGUF is converted") {
  const mock_hub hub;
  check_refusal([&] { hub.resolve("hf:o/r"); }, {"neither"});
  copy_checkpoint("llama", hub.repository());
  hub.publish({"consolidated.safetensors"});
  check_refusal<strata::usage_error>([&] { hub.resolve("hf:o/r:Q4_K_M"); }, {"Q8_0, F16, Q4_0"});
  edit_file(hub.repository() / "config.json", R"("llama")", R"("mamba")");
  check_refusal([&] { hub.resolve("hf:o/r"); }, {"mamba"});
  CHECK(hub.requests("cdn ") == 0);

  edit_file(hub.repository() / "config.json", R"("mamba")", R"("llama")");
  const model_file converted = model_file::open(hub.resolve("hf:o/r"));
  CHECK(converted.find("output.weight")->format == weight_format::q8_0);
  CHECK(converted.keys().contains("tokenizer.chat_template"));
  CHECK(hub.requests("cdn ") == 2);
  hub.misbehave("down");
  CHECK(model_file::open(hub.resolve("hf:o/r:f16")).find("output.weight")->format == weight_format::f16);
}

TEST_CASE(
    "Flash-Next's draft layer is fetched once, for no other model, and a failure to fetch it is not fatal") {
  mock_hub hub;
  const std::string sidecar = "MTP/mtp-Qwen3.8-Flash-Next-shared-Q4_K_M.gguf";
  const fs::path published = hub.folder / "repos/unsloth/Qwen3.8-Flash-Next-GGUF" / sidecar;
  fs::create_directories(published.parent_path());
  write_file(published, "the layer");
  std::vector<std::string> warnings;
  const auto find_for = [&](std::string_view name, std::uint32_t layers, std::uint32_t experts = 512) {
    gguf_outline outline;
    outline.add_text("general.architecture", "qwen4exp");
    outline.add_text("general.name", name);
    outline.add_count("qwen4exp.block_count", layers);
    outline.add_count("qwen4exp.embedding_length", 2560);
    outline.add_count("qwen4exp.expert_count", experts);
    const fs::path path = hub.folder / "models/Q2_0/m.gguf";
    fs::create_directories(path.parent_path());
    gguf_writer(path, outline).finish();
    return find_draft_layer(
        {path}, {}, [&](std::string_view line) { warnings.emplace_back(line); }, hub.settings);
  };
  CHECK(!find_for("Flash-Next", 4));
  CHECK(!find_for("Flash-Next stand-in", 48));
  CHECK(warnings.empty());
  hub.settings.offline = true;
  CHECK(!find_for("Flash-Next", 48));
  CHECK(hub.requests("hub ") == 0);
  hub.settings.offline = false;
  hub.misbehave("down");
  CHECK(!find_for("Flash-Next", 48));
  REQUIRE(warnings.size() == 2);
  for (const std::string& line : warnings)
    CHECK((is_one_line(line) && line.find("draft layer") != line.npos));

  hub.misbehave("");
  CHECK(read_file(find_for("Flash-Next", 48).value_or("")) == "the layer");
  hub.misbehave("down");
  CHECK(read_file(find_for("Flash-Next", 48).value_or("")) == "the layer");
  CHECK(read_file(find_for("Flash-Next Coder", 48, 256).value_or("")) == "the layer");
  CHECK(hub.requests("hub ") == 0);
}
