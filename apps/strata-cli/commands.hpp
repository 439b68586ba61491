#pragma once

// strata-cli's commands, and the parsed command line that they take.

#include <optional>
#include <string>
#include <vector>

#include "strata/generation.hpp"
#include "strata/options.hpp"
#include "strata/serve/request_defaults.hpp"

namespace strata::app {

/// The sampling flags. Those left unset take the model's recommended values.
struct sampling_arguments {
  std::optional<float> temperature, top_p, min_p, repetition_penalty, presence_penalty;
  std::optional<int> top_k;
  std::optional<std::uint64_t> seed;
  std::optional<float> frequency_penalty;
  int penalty_window = sampling_options{}.penalty_window;
  std::vector<std::string> logit_bias;
  sampling_options rare;  ///< Only its fields for typical-p, XTC and DRY are used. No model recommends those.
  std::optional<std::string> dry_breakers;
};

/// The flags of all commands. Each command reads only its own.
struct arguments {
  std::string model;  ///< For `replay`, the path of the routing trace; for `rm`, the name to remove.
  bool json = false;
  engine_options engine;
  std::string dump_routing;

  std::optional<std::string> prompt, prompt_file, tokens;
  std::vector<std::string> images;
  bool raw = false;
  std::string system, chat_template;
  bool no_thinking = false;
  bool ignore_eos = false;
  std::optional<int> max_new;
  detail::serve::request_defaults
      defaults;  ///< Only those for thinking, the template and the reply's length.
  sampling_arguments sampling;

  std::string out;
  std::string path = "prefill";
  bool list_tensors = false;
  int max_tokens = 512;

  std::string workloads = "chat,4k";
  std::string prompts;
  int repeats = 3;
  int new_tokens = 256;
  int clients = 1;
  bool profile = false;
};

void run_generate(const arguments& args);
void run_chat(const arguments& args);
void run_logits(const arguments& args);
void run_tokenize(const arguments& args);
void run_inspect(const arguments& args);
void run_pull(const arguments& args);
void run_list(const arguments& args);
void run_remove(const arguments& args);
void run_plan(const arguments& args);
void run_bench(const arguments& args);
void run_eval(const arguments& args);
void run_replay(const arguments& args);
void run_pack(const arguments& args);
void run_doctor(const arguments& args);
void run_selftest(const arguments& args);
void run_setup(const arguments& args);
void run_report(const arguments& args);

}  // namespace strata::app
