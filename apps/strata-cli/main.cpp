#include <CLI/CLI.hpp>
#include <new>

#include "commands.hpp"
#include "common/console.hpp"
#include "common/engine_settings.hpp"
#include "strata/core/error.hpp"

namespace strata::app {
namespace {

enum exit_status : int { done = 0, failed = 1, wrong_usage = 2 };

void add_engine_options(CLI::App& command, arguments& args) {
  for (const engine_setting& setting : engine_settings()) {
    const auto apply = [&](const std::string& text) { setting.apply(text, args.engine); };
    command
        .add_option_function<std::string>("--" + std::string(setting.name), apply, std::string(setting.help))
        ->type_name(std::string(setting.values))
        ->group("Engine");
  }
}

/// An option that records whether it was given at all.
template <class T>
CLI::Option* add_optional(CLI::App& command, const std::string& flag, std::optional<T>& value,
                          const std::string& help) {
  return command.add_option_function<T>(flag, [&value](const T& given) { value = given; }, help);
}

void add_text_options(CLI::App& command, arguments& args) {
  auto* prompt = add_optional(command, "--prompt", args.prompt, "The text");
  add_optional(command, "--prompt-file", args.prompt_file, "A UTF-8 file with the text")->excludes(prompt);
}

CLI::Option* add_tokens_option(CLI::App& command, arguments& args) {
  return add_optional(command, "--tokens", args.tokens, "Token ids, such as 1,2,3");
}

void add_reply_options(CLI::App& command, arguments& args) {
  command.add_option("--system", args.system, "The system message");
  command.add_option("--chat-template", args.chat_template, "A Jinja file to use instead of the model's");
  command.add_flag("--no-thinking", args.no_thinking, "Ask a reasoning model to answer at once");
  command.add_option("--max-new", args.max_new,
                     "The most tokens in a reply; by default the rest of the context");

  sampling_arguments& s = args.sampling;
  for (CLI::Option* option : {
           add_optional(command, "--temperature", s.temperature,
                        "0 is greedy; by default the model's advice, or 0.7"),
           add_optional(command, "--top-k", s.top_k, "0 keeps all; by default the model's advice, or 20"),
           add_optional(command, "--top-p", s.top_p, "By default the model's advice, or 0.95"),
           add_optional(command, "--min-p", s.min_p, "By default the model's advice, or 0"),
           add_optional(command, "--seed", s.seed, "By default a random one"),
           command.add_option("--repetition-penalty", s.repetition_penalty, "1 is none"),
           command.add_option("--presence-penalty", s.presence_penalty, "0 is none"),
           command.add_option("--frequency-penalty", s.frequency_penalty, "0 is none"),
           command.add_option("--penalty-window", s.penalty_window,
                              "Tokens that the penalties look back; by default 64"),
           command.add_option("--logit-bias", s.logit_bias, "TOKEN:BIAS, any number of times; -100 bans")
               ->allow_extra_args(false)
               ->take_all(),
       })
    option->group("Sampling");
}

void add_commands(CLI::App& program, arguments& args) {
  const auto add = [&](const char* name, void (*run)(const arguments&), const char* help) -> CLI::App& {
    CLI::App& command = *program.add_subcommand(name, help);
    if (run != run_selftest)
      command
          .add_option("MODEL", args.model,
                      "A GGUF file, a folder of GGUF shards or safetensors, or hf:owner/repo[:quant]")
          ->required(run != run_doctor);
    command.add_flag("--json", args.json, "Print the result as JSON");
    command.callback([&args, run] { run(args); });
    add_engine_options(command, args);
    return command;
  };

  CLI::App& generate = add("generate", run_generate, "Answer one prompt");
  add_text_options(generate, args);
  add_tokens_option(generate, args)->excludes("--prompt")->excludes("--prompt-file");
  generate.add_flag("--raw", args.raw, "Continue the text itself, with no chat template");
  generate.add_flag("--ignore-eos", args.ignore_eos, "Go on past the tokens that end a reply");
  add_reply_options(generate, args);

  add_reply_options(add("chat", run_chat, "Hold a conversation in the terminal"), args);

  CLI::App& logits = add("logits", run_logits, "Write teacher-forced logits, one row a token");
  add_tokens_option(logits, args)->required();
  logits.add_option("--out", args.out, "The float32 .npy file to write")->required();
  logits.add_option("--path", args.path, "Which kernels read the tokens")->type_name("prefill|decode");

  add_text_options(add("tokenize", run_tokenize, "Print token ids, with special tokens parsed and no BOS"),
                   args);
  add("inspect", run_inspect, "Describe a model's file")
      .add_flag("--tensors", args.list_tensors, "List every tensor");
  add("pull", run_pull, "Download a model, and convert it if it has no GGUF");
  add("plan", run_plan, "Say what would go where on this PC, and the speed to expect");

  add("pack", run_pack, "Write experts.bin, which holds each expert in one piece")
      .add_option("--out", args.out, "The folder to write it in; by default the model's");
  add("doctor", run_doctor, "Say what limits this PC, and which Flash-Next file suits it");
  add("selftest", run_selftest, "Check every kernel of this build against the CPU's reference");

  CLI::App& eval = add("eval", run_eval, "Give a text's perplexity, and the KL of lossy settings from exact");
  add_text_options(eval, args);
  add_tokens_option(eval, args)->excludes("--prompt")->excludes("--prompt-file");
  eval.add_option("--max-tokens", args.max_tokens, "How much of the text to score")
      ->check(CLI::Range(2, 4096))
      ->capture_default_str();

  CLI::App& bench = add("bench", run_bench, "Time prompts and decoding");
  bench
      .add_option("--workloads", args.workloads,
                  "chat, 4k, 16k, 32k, 128k, agent or a prompt length, joined by commas")
      ->capture_default_str();
  bench.add_option("--prompts", args.prompts,
                   "A stand-in's prompts; by default the folder prompts beside the model");
  bench.add_option("--repeats", args.repeats, "Prompts for each workload")
      ->check(CLI::Range(1, 100))
      ->capture_default_str();
  bench.add_option("--new-tokens", args.new_tokens, "Tokens in each reply")
      ->check(CLI::Range(1, 512))
      ->capture_default_str();
  bench.add_option("--clients", args.clients, "Requests sent at once")
      ->check(CLI::Range(1, 64))
      ->capture_default_str();
  bench.add_flag("--profile", args.profile,
                 "Also time each GPU operation; decode's only with --steps segmented");
}

int report(const std::string& problem, exit_status status) {
  note("strata-cli: " + problem);
  return status;
}

int run(int count, char** words) {
  arguments args;
  CLI::App program("Runs mixture-of-experts models that are larger than the graphics card.", "strata-cli");
  program.set_version_flag("--version", STRATA_VERSION);
  program.option_defaults()->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
  program.require_subcommand(1);
  add_commands(program, args);
  try {
    program.parse(count, words);
  } catch (const CLI::Success& request) {
    return program.exit(request);
  } catch (const CLI::ParseError& problem) {
    return report(std::string(problem.what()) + "; see --help", wrong_usage);
  }
  return done;
}

}  // namespace
}  // namespace strata::app

int main(int count, char** words) {
  using namespace strata::app;
  try {
    return run(count, words);
  } catch (const strata::usage_error& problem) {
    return report(problem.what(), wrong_usage);
  } catch (const std::bad_alloc&) {
    return report("out of memory; free some RAM, or lower --max-context", failed);
  } catch (const std::exception& problem) {
    return report(problem.what(), failed);
  }
}
