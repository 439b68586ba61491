#include <algorithm>
#include <random>

#include "common/engine_settings.hpp"
#include "common/foreign_table.hpp"
#include "common/options.hpp"
#include "gguf/checks.hpp"
#include "strata/core/parse.hpp"
#include "strata/routing/parse.hpp"

using namespace strata;
using namespace strata::app;
using namespace strata::test;
namespace fs = std::filesystem;

namespace {

using words = std::vector<std::string>;
using settings = std::map<std::string, std::string>;

/// The engine's real options, plus the few server options that these tests need.
const std::vector<offered_option>& offered() {
  static const std::vector<offered_option> all = [] {
    std::vector<offered_option> list{{"model", "MODEL"},
                                     {"config", "FILE"},
                                     {"help", "", false},
                                     {"port", "N"},
                                     {"api-key", "KEY"},
                                     {"aliases", "NAME"},
                                     {"model-name", "NAME"},
                                     {"lazy", "off|on"},
                                     {"replicas", "N"},
                                     {"before-load", "CMD"},
                                     {"mcp-config", "FILE"},
                                     {"chat-template", "FILE"},
                                     {"temperature", "T"},
                                     {"repetition_penalty", "X"},
                                     {"max_tokens", "N"},
                                     {"tokens", "IDS", false},
                                     {"gpus", "LIST"},
                                     {"batch", "N"},
                                     {"layer-split", "LIST"},
                                     {"typical-p", "X"},
                                     {"dry-sequence-breakers", "JSON"}};
    for (const engine_setting& setting : engine_settings())
      list.push_back({std::string(setting.name), std::string(setting.values)});
    return list;
  }();
  return all;
}

struct outcome {
  settings values;
  collected_options whole;

  explicit outcome(const words& arguments, const settings& environment = {})
      : whole(collect_options(arguments, offered(), environment)) {
    for (const given_option& option : whole.options)
      if (option.name != "config") values[option.name] = option.value;
  }

  /// The option that each note is about, which is the note's first word.
  words noted() const {
    words names;
    for (const std::string& line : whole.notes) names.push_back(line.substr(0, line.find(' ')));
    return names;
  }
};

struct config {
  scratch_folder folder;
  std::string path = (folder / "strata-m.json").string();

  explicit config(std::string_view text) { write_file(path, text); }
  outcome read(const settings& environment = {}) const { return outcome({"--config", path}, environment); }
};

void check_refused(const words& arguments, std::initializer_list<std::string_view> expected) {
  check_refusal<usage_error>([&] { return outcome(arguments); }, expected);
}

}  // namespace

TEST_CASE("a config from Niko1221/Strata's setup, with a BOM and CRLF, keeps its meaning") {
  const fs::path path = data_path("configs/strata-q2_0.json");
  const outcome read({"--config", path.string()});
  CHECK(read.values ==
        settings{{"model", (path.parent_path() / "install" / "Strata-data/models/modèle Q2_0.gguf").string()},
                 {"expert-cache", "auto"},
                 {"spec", "4"},
                 {"max-context", "1024"},
                 {"kv", "int8"},
                 {"model-name", "qwen3.8-flash-next-q2_0"},
                 {"port", "8080"},
                 {"gpus", "0"},
                 {"api-key", "secret"},
                 {"aliases", "fast,local"},
                 {"temperature", "0"},
                 {"repetition_penalty", "1.1"}});
  CHECK(read.noted() == words{"--pack", "--ple-gguf", "--expert-profile", "--prefill", "--spec-min-p",
                              "--mtp", "exe", "log", "tokenizer", "STRATA_ROUTE_TAIL_SKIP"});
}

TEST_CASE("our own config is read without notes, also in UTF-16") {
  const fs::path path = data_path("configs/version-1.json");
  const outcome read({}, {{"STRATA_CONFIG", path.string()}});
  CHECK(fs::path(read.values.at("model")) == path.parent_path() / "models/m.gguf");
  CHECK(read.values.at("lazy") == "on");
  CHECK(read.values.at("max-context") == "4096");
  CHECK(read.whole.notes.empty());

  const std::u16string_view wide = u"\uFEFF{\"model_name\": \"café\", \"model\": \"hf:o/r\"}";
  CHECK(config({reinterpret_cast<const char*>(wide.data()), wide.size() * 2}).read().values ==
        settings{{"model-name", "café"}, {"model", "hf:o/r"}});
}

TEST_CASE("precedence rises from the config file to the environment, the file's env and the arguments") {
  const config file(R"({"port": 1, "spec": 1, "kv": "int8", "threads": 1,
                        "env": {"STRATA_KV": "fp16", "STRATA_ROUTE_PRIOR": 0.25, "CUDA_VISIBLE_DEVICES": "1"}})");
  const outcome read({"--threads=4", "--config", file.path}, {{"STRATA_SPEC", "2"},
                                                              {"STRATA_KV", "x"},
                                                              {"STRATA_THREADS", "2"},
                                                              {"STRATA_PORT", ""},
                                                              {"STRATA_ROUTE_PRIOR", "9"},
                                                              {"STRATA_ROUTE_TAIL_SKIP", "7"},
                                                              {"STRATA_TOKENS", "1"}});
  CHECK(read.values == settings{{"port", "1"},
                                {"spec", "2"},
                                {"kv", "fp16"},
                                {"threads", "4"},
                                {"routing", "tail-skip:7,prior:0.25"}});
  CHECK(read.whole.exports == settings{{"CUDA_VISIBLE_DEVICES", "1"}});
}

TEST_CASE("Niko1221/Strata's routing variables make one policy") {
  const auto policy = detail::parse_routing(
      outcome({}, {{"STRATA_ROUTE_RESIDENT", "0.75"}, {"STRATA_ROUTE_RESIDENT_RANKS", "4-9"}})
          .values.at("routing"));
  CHECK(policy.swap_margin(3) < 0);
  CHECK(policy.swap_margin(4) == 0.75F);
  CHECK(!policy.skips(9, 0.01F));
  for (const char* off : {"0", "10", "off"})
    CHECK(outcome({}, {{"STRATA_ROUTE_TAIL_SKIP", off}}).values.empty());
}

TEST_CASE("Niko1221/Strata's engine's flags become ours") {
  CHECK(outcome({"--serve",
                 "--native",
                 "m.gguf",
                 "--mmap-experts",
                 "--resident-budget-gib",
                 "19",
                 "--pool-workers",
                 "5",
                 "--prefill",
                 "16384",
                 "--kv",
                 "k8v4",
                 "--mtp-hnorm",
                 "stream",
                 "--gpu",
                 "0,2",
                 "--slots",
                 "4",
                 "--control-vector-layer-range",
                 "1",
                 "9",
                 "--greedy",
                 "--max-new",
                 "7"})
            .values == settings{{"model", "m.gguf"},
                                {"storage", "auto"},
                                {"ram-budget", "19G"},
                                {"threads", "6"},
                                {"prompt-chunk", "8192"},
                                {"kv", "int8"},
                                {"mtp-norm", "each-stream"},
                                {"gpus", "0,2"},
                                {"batch", "4"},
                                {"temperature", "0"},
                                {"max_tokens", "7"}});
  CHECK(outcome({}, {{"STRATA_UNBUFFERED_LOAD", "1"}, {"STRATA_R6_FILE_READ_CACHE", "1"}}).values ==
        settings{{"storage", "cached-overlapped"}});
}

TEST_CASE("Niko1221/Strata's GPUs are numbered as nvidia-smi numbers them, unless the user says otherwise") {
  CHECK(outcome({"--gpu", "1"}).whole.exports == settings{{"CUDA_DEVICE_ORDER", "PCI_BUS_ID"}});
  CHECK(outcome({"--gpu", "1"}, {{"CUDA_DEVICE_ORDER", "FASTEST_FIRST"}}).whole.exports.empty());
}

TEST_CASE("a flag that both engines have is told apart by the file that it names") {
  const scratch_folder folder;
  const std::string theirs = (folder / "a").string(), ours = (folder / "b").string();
  write_file(theirs, "STRP....");
  write_file(ours,
             "\xEF\xBB\xBF"
             "1 2,\r\n3\r\n");
  CHECK(outcome({"--expert-profile", theirs, "--mtp", folder.path().string()}).values.empty());
  CHECK(outcome({"--expert-profile", ours, "--mtp", ours, "--tokens-file", ours}).values ==
        settings{{"expert-profile", ours}, {"mtp", ours}, {"tokens", "1,2,3"}});
}

TEST_CASE("llama.cpp's everyday flags become ours") {
  const outcome read({"-hf",     "o/r:Q4_K_M", "-c",      "8192", "-t", "6",
                      "-ngl",    "99",         "--jinja", "-fa",  "on", "--chat-template-file",
                      "t.jinja", "-ctk",       "q8_0",    "-n",   "-1", "--temp",
                      "0.6",     "-np",        "2"});
  CHECK(read.values == settings{{"model", "hf:o/r:Q4_K_M"},
                                {"max-context", "8192"},
                                {"threads", "6"},
                                {"chat-template", "t.jinja"},
                                {"kv", "int8"},
                                {"temperature", "0.6"},
                                {"batch", "2"}});
  CHECK(read.noted() == words{"-ngl", "--jinja", "-fa", "-n"});
  CHECK(outcome({"-fa", "m.gguf", "-ngl", "0", "-c", "0"}).values ==
        settings{{"model", "m.gguf"}, {"device", "cpu"}});
  CHECK(outcome({"-m", "m.gguf", "-p", "hello"}).noted() == words{"-p"});
}

TEST_CASE("each of llama.cpp's sequence breakers joins one JSON list, which none empties") {
  const std::string flag = "--dry-sequence-breaker", list = "dry-sequence-breakers";
  CHECK(outcome({flag, R"(\n)", flag, "],", "--typical", "0.9", flag, R"("é\)"}).values ==
        settings{{list, R"(["\u000a","],","\u0022é\u005c"])"}, {"typical-p", "0.9"}});
  CHECK(outcome({flag, "a", flag, "none"}).values == settings{{list, "[]"}});
  CHECK(outcome({flag, "none", flag, "b"}).values == settings{{list, R"(["b"])"}});
}

TEST_CASE("llama.cpp's repository and file make one model, in either order") {
  for (const words& line :
       {words{"-hf", "o/r:Q8_0", "-hff", "f.gguf"}, words{"-hff", "f.gguf", "-hf", "o/r"}})
    CHECK(outcome(line).values == settings{{"model", "hf:o/r:f.gguf"}});
  check_refused({"m.gguf", "-hff", "f.gguf"}, {"-hff", "give that with -hf"});
  CHECK(outcome({"-hft", "token", "--offline"}).whole.exports ==
        settings{{"HF_TOKEN", "token"}, {"HF_HUB_OFFLINE", "1"}});
}

TEST_CASE(
    "llama.cpp's devices, drafts and aliases become ours, and what cannot be honoured safely is refused") {
  CHECK(outcome({"--device", "CUDA0,CUDA2", "--draft-max", "16", "-a", "a,b"}).values ==
        settings{{"gpus", "0,2"}, {"spec", "8"}, {"aliases", "a,b"}});
  for (const char* device : {"none", "cpu"})
    CHECK(outcome({"--device", device}).values == settings{{"device", "cpu"}});
  check_refused({"--ssl-key-file", "key.pem"}, {"--ssl-key-file", "TLS"});
  check_refused({"--lora", "adapter.gguf"}, {"--lora", "merge"});
}

TEST_CASE("llama.cpp's variables mean what their flags mean, and yield to every other source") {
  const outcome read({"--port", "1"}, {{"LLAMA_ARG_PORT", "2"},
                                       {"LLAMA_ARG_CTX_SIZE", "8k"},
                                       {"LLAMA_ARG_BATCH", "2048"},
                                       {"LLAMA_ARG_THREADS", "2"},
                                       {"STRATA_THREADS", "3"},
                                       {"LLAMA_API_KEY", "k"},
                                       {"LLAMA_ARG_HF_REPO", "o/r"},
                                       {"LLAMA_ARG_HF_FILE", "f.gguf"},
                                       {"LLAMA_ARG_MLOCK", "0"},
                                       {"LLAMA_ARG_NOVELTY", "1"}});
  CHECK(read.values == settings{{"port", "1"},
                                {"max-context", "8k"},
                                {"threads", "3"},
                                {"api-key", "k"},
                                {"model", "hf:o/r:f.gguf"}});
  CHECK(read.noted() == words{"LLAMA_ARG_BATCH", "LLAMA_ARG_NOVELTY"});
  CHECK(outcome({}, {{"LLAMA_ARG_CONT_BATCHING", "disabled"}}).values == settings{{"batch", "1"}});
  CHECK(outcome({}, {{"LLAMA_ARG_CONT_BATCHING", "1"}}).values.empty());
  CHECK(config(R"({"batch": 2})").read({{"LLAMA_ARG_N_PARALLEL", "3"}}).values == settings{{"batch", "2"}});
}

TEST_CASE("a program's own option is not taken for a foreign flag that has no effect") {
  const std::vector<offered_option> own{{"path", "prompt|decode", false}};
  CHECK(collect_options(words{"--path", "decode"}, own, {}).options.size() == 1);
  CHECK(outcome({"--path", "public"}).noted() == words{"--path"});
}

TEST_CASE("counts and durations take units") {
  std::mt19937 random(5);
  for (int round = 0; round < 100; ++round) {
    const auto number = static_cast<int>(random() % 1000);
    const std::string digits = std::to_string(number);
    CHECK(detail::parse_count(digits, 0, 1 << 20) == number);
    CHECK(detail::parse_count(digits + "kK"[round % 2], 0, 1 << 20) == number * 1024);
    for (const auto& [unit, seconds] :
         std::map<std::string, double>{{"", 1}, {"ms", 0.001}, {"s", 1}, {"m", 60}, {"H", 3600}})
      CHECK(detail::parse_seconds(digits + unit, 0, 1e7) == doctest::Approx(number * seconds));
  }
  for (const char* bad : {"", "k", "1.5k", "-1k", "2kk", "65k", "99999999999999999k"})
    CHECK_THROWS_AS(detail::parse_count(bad, 0, 65536), usage_error);
  for (const char* bad : {"", "m", "5x", "-1s", "2h", "nan", "inf", "1m30s"})
    CHECK_THROWS_AS(detail::parse_seconds(bad, 0, 3600), usage_error);
}

TEST_CASE("switches, values that look like flags, and help") {
  CHECK(outcome({"--lazy", "m"}).values == settings{{"lazy", "on"}, {"model", "m"}});
  for (const words& off : {words{"--lazy", "off"}, words{"--lazy", "--no-lazy"}, words{"--LAZY=false"}})
    CHECK(outcome(off).values == settings{{"lazy", "off"}});
  CHECK(outcome({"--api_key", "--jinja", "--", "-m"}).values ==
        settings{{"api-key", "--jinja"}, {"model", "-m"}});
  CHECK(outcome({"--config", "absent.json", "-h"}).values == settings{{"help", "on"}});
}

TEST_CASE("Niko1221/Strata's server's richer keys are flattened") {
  const config file(R"({"args": [], "replicas": [{"gpus": [2, 3]}, {"gpus": [0, 1]}], "layer_split": [24],
                        "before_load": ["stop it", "it's"], "mcp_servers": {"a": {}}, "lazy_load": false,
                        "api_key": "", "vision": null, "mmap_experts": false, "parallel": 0})");
  settings values = file.read().values;
  if (fs::path::preferred_separator == '/') CHECK(values.at("before-load") == R"('stop it' 'it'\''s')");
  values.erase("before-load");
  CHECK(values == settings{{"replicas", "2"},
                           {"gpus", "2,3,0,1"},
                           {"layer-split", "24"},
                           {"lazy", "off"},
                           {"mcp-config", file.path},
                           {"batch", "1"}});
}

TEST_CASE("a misspelt name gets a suggestion") {
  check_refused({"--max-contxet", "1"}, {"--max-contxet", "did you mean --max-context?"});
  check_refused({"--mmap-expert"}, {"did you mean --mmap-experts?"});
  check_refused({"--frobnicate"}, {"--frobnicate", "--help"});
  check_refused({"--config", config(R"({"api_kye": "a"})").path}, {"strata-m.json", "did you mean api_key?"});

  const outcome variables({}, {{"STRATA_ROUTE_TAILSKIP", "7"}, {"STRATA_SOME_SCRIPT", "1"}});
  REQUIRE(variables.whole.notes.size() == 1);
  CHECK(variables.whole.notes[0].ends_with("did you mean STRATA_ROUTE_TAIL_SKIP?"));

  const outcome later = config(R"({"args": ["--novelty", "3", "4", "--spec", "2"], "prot": 1})").read();
  CHECK(later.values == settings{{"spec", "2"}});
  REQUIRE(later.whole.notes.size() == 3);
  CHECK(later.whole.notes[2].ends_with("did you mean port?"));
}

TEST_CASE("bad input is refused, and the message says where it is") {
  std::string crowded = R"({"args": [0)";
  for (int i = 0; i < 1000; ++i) crowded += ",0";
  check_refused({"--config", config(crowded + "]}").path}, {"1000"});
  check_refused({"a", "b"}, {"\"b\""});
  check_refused({"-c"}, {"-c", "value"});
  check_refused({"--pool-workers", "many"}, {"--pool-workers", "many"});
  check_refused({"--config", "absent.json"}, {"absent.json"});
  for (const auto& [text, fault] : settings{{"{\n\"cwd\": \"C:\\Strata\"}", "line 2"},
                                            {"", "line 1"},
                                            {"[1]", "object"},
                                            {R"({"args": "--kv int8"})", "args"},
                                            {R"({"version": 2})", "version"},
                                            {R"({"port": 1e999})", "too large"},
                                            {R"({"replicas": [[0], [1, 2]]})", "equal groups"},
                                            {std::string(100'000, '['), "deeper"},
                                            {std::string(2 << 20, ' '), "limit"}})
    check_refused({"--config", config(text).path}, {"strata-m.json", fault});
}

TEST_CASE("a damaged config is either read or refused with a one-line message") {
  const std::string good = read_file(data_path("configs/strata-q2_0.json"));
  const config file("");
  std::mt19937 random(3);
  int refused = 0;
  for (int round = 0; round < 200; ++round) {
    write_file(file.path, std::string(good).replace(random() % good.size(), random() % 3, 1,
                                                    "\"[]{}:,-0n\\"[random() % 11]));
    try {
      CHECK(std::ranges::all_of(file.read().whole.notes, is_one_line));
    } catch (const usage_error& problem) {
      CHECK(is_one_line(problem.what()));
      ++refused;
    }
  }
  CHECK((refused > 0 && refused < 200));
}

TEST_CASE("every rule does something, and every fixed value is one that the engine takes") {
  for (const foreign_section& section : foreign_table())
    for (const foreign_rule& rule : section.rules) {
      CAPTURE(rule.names);
      CHECK((!rule.becomes.empty() || !rule.remark.empty()));
      for (const std::string_view setting : detail::split(rule.becomes, ' '))
        for (const engine_setting& ours : engine_settings())
          if (const auto parts = detail::split(setting, '=');
              parts[0] == ours.name && parts.size() == 2 && parts[1].find("{}") == std::string_view::npos) {
            engine_options options;
            CHECK_NOTHROW(ours.apply(parts[1], options));
          }
    }
}
