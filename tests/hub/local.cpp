#include <cstdlib>

#include "gguf/checks.hpp"
#include "strata/gguf/model_file.hpp"
#include "strata/hub/resolve.hpp"
#include "strata/hub/selection.hpp"

using namespace strata::detail;
using namespace strata::test;
namespace fs = std::filesystem;

namespace {

std::string chosen(const std::vector<std::string>& paths, std::string_view wanted) {
  return choose_offer(offers_among(paths), wanted, "here").paths.front();
}

void touch(const fs::path& path) {
  fs::create_directories(path.parent_path());
  write_file(path, "");
}

}  // namespace

TEST_CASE("quants are found as publishers name them") {
  const std::vector<std::string> paths{"BF16/Qwen3.8-BF16-00001-of-00002.gguf",
                                       "Qwen3.8-F16.gguf",
                                       "Qwen3.8-Q2_K.gguf",
                                       "Qwen3.8-Q2_K_L.gguf",
                                       "Qwen3.8.IQ3_S.GGUF",
                                       "qwen_q8_0.gguf",
                                       "UD-Q6_K_XL/Qwen3.8-UD-Q6_K_XL.gguf",
                                       "a-Q5_0.gguf",
                                       "b-Q5_0.gguf",
                                       "mmproj-F16.gguf",
                                       "imatrix_unsloth.gguf"};
  CHECK(offers_among(paths).size() == 9);
  CHECK(chosen(paths, "f16") == paths[1]);
  CHECK(chosen(paths, "Q2_K") == paths[2]);
  CHECK(chosen(paths, "iq3_s") == paths[4]);
  CHECK(chosen(paths, "Q8_0") == paths[5]);
  CHECK(chosen(paths, "ud-q6_k_xl") == paths[6]);
  CHECK(chosen(paths, "Q6_K_XL") == paths[6]);
  CHECK(chosen(paths, "b-Q5_0.gguf") == paths[8]);
  check_refusal([&] { chosen(paths, "Q5_0"); }, {"a-Q5_0.gguf, b-Q5_0.gguf"});
  check_refusal([&] { chosen(paths, "Q6_K"); }, {"no quant", "UD-Q6_K_XL"});
  check_refusal([&] { chosen(paths, "BF16"); }, {"1 of the 2 shards"});

  CHECK(chosen({"m-IQ4_XS.gguf", "m-Q4_K_M.gguf", "m-Q8_0.gguf"}, "") == "m-Q4_K_M.gguf");
  CHECK(chosen({"m-IQ2_XS.gguf", "m-IQ3_S.gguf", "m-Q2_0.gguf"}, "") == "m-IQ3_S.gguf");
  CHECK(chosen({"m-BF16.gguf", "m-Q4_K_M-00001-of-00002.gguf", "m-Q8_0.gguf"}, "") == "m-Q8_0.gguf");
}

TEST_CASE("a local path resolves, or says what is wrong with it") {
  const scratch_folder folder;
  const auto resolve = [&](const fs::path& spec) {
    return resolve_model(spec.string(), {}, {.offline = true});
  };
  check_refusal([&] { resolve(folder.path()); }, {"neither"});
  check_refusal([&] { resolve(folder / "absent.gguf"); }, {"absent.gguf does not exist"});
  check_refusal([&] { resolve("owner/repo"); }, {"hf:owner/repo"});
  touch(folder / "a:b/Q8_0/m-Q8_0.gguf");
  touch(folder / "a:b/Q4_0/m-Q4_0.gguf");
  CHECK(resolve(folder / "a:b/Q8_0/m-Q8_0.gguf") == folder / "a:b/Q8_0/m-Q8_0.gguf");
  CHECK(resolve(folder / "a:b/Q8_0") == folder / "a:b/Q8_0");
  CHECK(resolve(folder / "a:b:q8_0") == folder / "a:b/Q8_0/m-Q8_0.gguf");
}

TEST_CASE("a checkpoint is converted once, and again when it changes") {
  const scratch_folder folder;
  copy_checkpoint("granitemoe", folder / "tiny");
  int conversions = 0;
  const auto resolve = [&](std::string_view spec) {
    return resolve_model(
        (folder / spec).string(),
        [&](std::string_view, std::uint64_t done, std::uint64_t total) { conversions += done == total; },
        {.offline = true, .conversions = folder / "converted"});
  };
  const fs::path first = resolve("tiny");
  CHECK(first.filename() == "tiny-Q8_0.gguf");
  CHECK(resolve("tiny/") == first);
  CHECK(resolve("tiny:q8_0") == first);
  CHECK(conversions == 1);
  CHECK(model_file::open(resolve("tiny:Q4_0")).find("token_embd.weight")->format == weight_format::q4_0);
  CHECK(fs::exists(first));
  check_refusal<strata::usage_error>([&] { resolve("tiny:Q6_K"); }, {"Q8_0, F16, Q4_0"});
  check_refusal<strata::usage_error>([&] { resolve("tiny/model.safetensors"); }, {"give its folder"});

  edit_file(folder / "tiny/config.json", R"("logits_scaling": 6.0)", R"("logits_scaling": 7.0)");
  CHECK(model_file::open(resolve("tiny")).keys().real("granitemoe.logit_scale") == 7);
  CHECK(!fs::exists(first));
}

TEST_CASE("a checkpoint is converted again when a large file is replaced by one of the same size and time") {
  const scratch_folder folder;
  copy_checkpoint("granitemoe", folder / "tiny");
  const auto resolve = [&] {
    return resolve_model((folder / "tiny").string(), {},
                         {.offline = true, .conversions = folder / "converted"});
  };
  const fs::path config = folder / "tiny/config.json", twin = folder / "twin.json";
  write_file(config, read_file(config) + std::string(1 << 20, ' '));
  CHECK(model_file::open(resolve()).keys().real("granitemoe.logit_scale") == 6);
  fs::copy_file(config, twin);
  edit_file(twin, R"("logits_scaling": 6.0)", R"("logits_scaling": 7.0)");
  fs::last_write_time(twin, fs::last_write_time(config));
  fs::rename(twin, config);
  CHECK(model_file::open(resolve()).keys().real("granitemoe.logit_scale") == 7);
}

TEST_CASE("a draft layer is found where publishers put it, the nearest first") {
  const scratch_folder folder;
  const fs::path model = folder / "Q8_0/m.gguf";
  touch(model);
  CHECK(!find_draft_layer({model}, {}, {}, {.offline = true}));
  for (const char* name :
       {"MTP/mtp-m-BF16.gguf", "MTP/mtp-m-Q8_0.gguf", "Q8_0/MTP/mtp-m.gguf", "Q8_0/mtp-m.gguf"}) {
    touch(folder / name);
    CHECK(find_draft_layer({model}) == folder / name);
    CHECK(find_draft_layer({folder / "Q8_0/"}) == folder / name);
  }
}

TEST_CASE("settings follow the variables of Hugging Face's client") {
  const scratch_folder folder;
  for (const char* name : {"HF_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_ASSETS_CACHE",
                           "XDG_CACHE_HOME", "HF_TOKEN", "HF_TOKEN_PATH", "HF_ENDPOINT", "HF_HUB_OFFLINE"})
    ::unsetenv(name);
  const auto with = [](const char* name, const char* value) {
    ::setenv(name, value, 1);
    return hub_settings::from_environment();
  };
  CHECK(with("HOME", folder.path().c_str()).downloads == folder / ".cache/huggingface/hub");
  CHECK(with("XDG_CACHE_HOME", "~/xdg").downloads == folder / "xdg/huggingface/hub");
  CHECK(with("HF_HOME", folder.path().c_str()).downloads == folder / "hub");
  CHECK(with("HF_HUB_CACHE", "~/big").downloads == folder / "big");
  write_file(folder / "token", "saved\r\n");
  CHECK(with("HF_TOKEN", "").token == "saved");
  using namespace std::string_view_literals;
  for (const std::string_view saved :
       {"\xEF\xBB\xBFhf\r\n"sv, "\xFF\xFEh\0f\0\r\0\n\0"sv, "\xFE\xFF\0h\0f"sv}) {
    write_file(folder / "token", saved);
    CHECK(with("HF_TOKEN", "").token == "hf");
  }
  write_file(folder / "token", "\xFF not text");
  CHECK(with("HF_TOKEN", "").token.empty());
  CHECK(with("HF_TOKEN", "\xEF\xBB\xBFhf").token == "hf");
  CHECK(with("HF_TOKEN", " given\n").token == "given");
  CHECK(with("HF_ENDPOINT", "https://mirror.example/").endpoint == "https://mirror.example");
  CHECK(!with("HF_HUB_OFFLINE", "0").offline);
  CHECK(with("HF_HUB_OFFLINE", "True").offline);
}
