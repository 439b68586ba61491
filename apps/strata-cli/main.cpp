// Declares strata-cli's commands and flags, and runs the command that was asked for.

#include <CLI/CLI.hpp>
#include <algorithm>
#include <functional>
#include <limits>

#include "commands.hpp"
#include "common/engine_settings.hpp"
#include "common/exit_status.hpp"
#include "common/options.hpp"
#include "strata/core/fail.hpp"
#include "strata/core/parse.hpp"
#include "strata/core/wording.hpp"
#include "strata/moe/trace.hpp"

namespace strata::app {
namespace {

using command_function = void (*)(const arguments&);

CLI::Option* add_setting(CLI::App& command, const engine_setting& setting, arguments& args) {
  const auto apply = [&](const std::string& text) { setting.apply(text, args.engine); };
  return command
      .add_option_function<std::string>("--" + std::string(setting.name), apply, std::string(setting.help))
      ->type_name(std::string(setting.values));
}

void add_engine_options(CLI::App& command, arguments& args) {
  for (const engine_setting& setting : engine_settings())
    add_setting(command, setting, args)->group("Engine");
  command.add_option("--config", "A JSON file of options, ours or Niko1221/Strata's")->type_name("FILE");
}

void run_and_trace(command_function run, arguments args) {
  if (args.dump_routing.empty()) return run(args);
  trace_writer trace(args.dump_routing);
  args.engine.on_routing = std::bind_front(&trace_writer::add, &trace);
  run(args);
  trace.finish();
}

/// Adds an option whose `value` stays unset unless the user gives it.
template <class T>
CLI::Option* add_optional(CLI::App& command, const std::string& flag, std::optional<T>& value,
                          const std::string& help) {
  return command.add_option_function<T>(flag, [&value](const T& given) { value = given; }, help);
}

void add_text_options(CLI::App& command, arguments& args) {
  auto* prompt = add_optional(command, "--prompt", args.prompt, "The prompt's text");
  add_optional(command, "--prompt-file", args.prompt_file, "A file or a pipe to read the prompt from")
      ->excludes(prompt);
}

CLI::Option* add_tokens_option(CLI::App& command, arguments& args) {
  return add_optional(command, "--tokens", args.tokens, "Token ids, such as 1,2,3");
}

/// Adds those of the server's request defaults that are not about sampling.
void add_request_defaults(CLI::App& command, arguments& args) {
  for (const detail::serve::default_setting& setting : detail::serve::default_settings()) {
    if (!setting.name.starts_with("reasoning_") &&
        !detail::is_among(setting.name, "max_tokens|chat_template_kwargs|effort_position"))
      continue;
    const auto apply = [&](const std::string& text) { args.defaults.set(setting.name, text); };
    command
        .add_option_function<std::string>(spell_name(setting.name, name_style::flag), apply,
                                          std::string(setting.help))
        ->type_name(setting.values == "true|false" ? "off|on" : std::string(setting.values))
        ->group("Replies");
  }
}

void add_reply_options(CLI::App& command, arguments& args) {
  command.add_option("--system", args.system, "The system message");
  command.add_option("--chat-template", args.chat_template, "A Jinja file to use instead of the model's")
      ->type_name("FILE")
      ->group("Replies");
  add_request_defaults(command, args);
  command.add_flag("--no-thinking", args.no_thinking, "Turn off a reasoning model's thinking");
  add_optional(command, "--max-new", args.max_new,
               "The most tokens to generate, in place of --max-tokens. Thinking is closed in "
               "time to leave room for an answer")
      ->check(CLI::Range(0, std::numeric_limits<int>::max()).description(""));

  sampling_arguments& s = args.sampling;
  for (CLI::Option* option : {
           add_optional(command, "--temperature", s.temperature,
                        "0 is greedy; by default the model's own, or 0.7"),
           add_optional(command, "--top-k", s.top_k, "0 keeps all; by default the model's own, or 20"),
           add_optional(command, "--top-p", s.top_p, "Nucleus sampling; by default the model's own, or 0.95"),
           add_optional(
               command, "--min-p", s.min_p,
               "Drop tokens below this fraction of the top probability; by default the model's own, or 0"),
           add_optional(command, "--seed", s.seed, "The sampling seed; by default a random one"),
           add_optional(command, "--repetition-penalty", s.repetition_penalty,
                        "1 turns it off; by default the model's own"),
           add_optional(command, "--presence-penalty", s.presence_penalty,
                        "By default 0, or 1.5 with --no-thinking"),
           command.add_option("--frequency-penalty", s.frequency_penalty, "0 turns it off"),
           command.add_option("--penalty-window", s.penalty_window,
                              "The recent tokens that the penalties cover, or -1 for all; by default 64"),
           command.add_option("--typical-p", s.rare.typical_p, "Locally typical sampling; 1 turns it off"),
           command.add_option("--xtc-probability", s.rare.xtc_probability,
                              "How often XTC drops the likeliest tokens; by default 0"),
           command.add_option("--xtc-threshold", s.rare.xtc_threshold,
                              "XTC drops all but the last of the tokens this likely; by default 0.1"),
           command.add_option("--dry-multiplier", s.rare.dry_multiplier,
                              "DRY's penalty for extending a repeat; by default 0"),
           command.add_option("--dry-base", s.rare.dry_base,
                              "Multiplies DRY's penalty for each further token; by default 1.75"),
           command.add_option("--dry-allowed-length", s.rare.dry_allowed_length,
                              "The longest repeat that DRY allows; by default 2"),
           command.add_option("--dry-penalty-last-n", s.rare.dry_window,
                              "The recent tokens that DRY searches; by default -1, which is all"),
           add_optional(command, "--dry-sequence-breakers", s.dry_breakers,
                        "A JSON list of the strings that end a repeat for DRY"),
           command
               .add_option("--logit-bias", s.logit_bias,
                           "TOKEN:BIAS,..., any number of times; -100 bans the token")
               ->allow_extra_args(false)
               ->delimiter(',')
               ->take_all(),
       })
    option->group("Sampling");
}

void add_commands(CLI::App& program, arguments& args) {
  const auto add_bare = [&](const char* name, command_function run, const char* help) -> CLI::App& {
    CLI::App& command = *program.add_subcommand(name, help);
    if (run != run_setup && run != run_report)
      command.add_flag("--json", args.json, "Print the result as JSON");
    command.callback([&args, run] { run_and_trace(run, args); });
    return command;
  };
  const auto add = [&](const char* name, command_function run, const char* help) -> CLI::App& {
    CLI::App& command = add_bare(name, run, help);
    if (run != run_selftest && run != run_setup)
      command
          .add_option("MODEL", args.model,
                      "A GGUF file, a folder of GGUF shards or safetensors, or hf:owner/repo[:quant]")
          ->required(run != run_doctor && run != run_report);
    add_engine_options(command, args);
    return command;
  };

  CLI::App& generate = add("generate", run_generate, "Generate a reply to one prompt");
  add_text_options(generate, args);
  add_tokens_option(generate, args)->excludes("--prompt")->excludes("--prompt-file");
  generate.add_flag("--raw", args.raw, "Continue the text itself, with no chat template");
  generate.add_flag("--ignore-eos", args.ignore_eos, "Keep generating past end-of-sequence tokens");
  add_reply_options(generate, args);
  generate.get_option("--system")->excludes("--raw")->excludes("--tokens");

  CLI::App& chat = add("chat", run_chat, "Chat in the terminal");
  add_reply_options(chat, args);

  CLI::App& logits = add("logits", run_logits, "Write teacher-forced logits, one row for each token");
  add_tokens_option(logits, args)->required();
  logits.add_option("--out", args.out, "The float32 .npy file to write")->required();
  logits.add_option("--path", args.path, "Whether the tokens go through the prefill or the decode kernels")
      ->transform(CLI::IsMember({"prefill", "decode"}, CLI::ignore_case));

  add_text_options(add("tokenize", run_tokenize, "Print token ids, with special tokens parsed and no BOS"),
                   args);
  add("inspect", run_inspect, "Print a model's metadata and tensor formats")
      .add_flag("--tensors", args.list_tensors, "List every tensor");
  add("pull", run_pull, "Download all that a model needs, and convert it if it has no GGUF");
  add_bare("list", run_list, "List what has been downloaded and converted, with its size");
  // It is not called MODEL, so that neither STRATA_MODEL nor a config file can choose what is deleted.
  add_bare("rm", run_remove, "Remove a downloaded or converted model, with its pack and its profile")
      .add_option("NAME", args.model, "A name that list prints, or the folder of a converted checkpoint")
      ->required();
  add("plan", run_plan, "Print the memory plan for this PC, and the speed to expect");

  add("pack", run_pack,
      "Write experts.bin beside the model, with each expert contiguous for faster disk reads");
  add("doctor", run_doctor, "Say what limits this PC, and which Flash-Next file suits it");
  add("selftest", run_selftest, "Check every kernel of this build against the scalar CPU reference");
  add("setup", run_setup,
      "Ask which model to serve, and write a config for strata-server, unless there is one")
      .add_option("--out", args.out, "The config file")
      ->required();
  add("report", run_report, "Write what a bug report needs: doctor, selftest, plan and a short benchmark")
      .add_option("--out", args.out, "The file to write; by default strata-report.txt");

  CLI::App& eval =
      add("eval", run_eval, "Measure a text's perplexity, and the KL divergence that lossy options cause");
  add_text_options(eval, args);
  add_tokens_option(eval, args)->excludes("--prompt")->excludes("--prompt-file");
  eval.add_option("--max-tokens", args.max_tokens, "The most tokens of the text to score")
      ->check(CLI::Range(2, 4096))
      ->capture_default_str();

  CLI::App& bench = add("bench", run_bench, "Measure prefill and decode speed");
  bench
      .add_option("--workloads", args.workloads,
                  "chat, 4k, 16k, 32k, 128k, agent or a prompt length, joined by commas")
      ->capture_default_str();
  bench.add_option("--prompts", args.prompts,
                   "A folder of prompts and expected replies; by default prompts/ beside the model, or else "
                   "random tokens");
  bench.add_option("--repeats", args.repeats, "Prompts for each workload")
      ->check(CLI::Range(1, 100))
      ->capture_default_str();
  bench.add_option("--new-tokens", args.new_tokens, "Tokens to generate for each prompt")
      ->check(CLI::Range(1, 512))
      ->capture_default_str();
  bench.add_option("--clients", args.clients, "Also time this many concurrent requests")
      ->check(CLI::Range(1, 64))
      ->capture_default_str();
  bench.add_flag("--profile", args.profile,
                 "Also time each GPU operation; in decode, that needs --steps segmented");

  for (CLI::App* command : {&generate, &chat, &logits})
    command
        ->add_option(
            "--image", args.images,
            "A picture to show the model, any number of times; in tokens or raw text, each <|image_pad|> "
            "stands for the next")
        ->type_name("FILE")
        ->allow_extra_args(false)
        ->take_all();
  for (CLI::App* command : {&generate, &chat, &logits, &eval, &bench})
    command
        ->add_option("--dump-routing", args.dump_routing,
                     "Write a trace of the experts selected in decode, for replay")
        ->type_name("FILE");
  CLI::App& replay =
      add_bare("replay", run_replay, "Compare the expert cache's eviction policies on a routing trace");
  replay.add_option("TRACE", args.model, "A file from --dump-routing")->required();
  add_setting(replay, *std::ranges::find(engine_settings(), "expert-cache", &engine_setting::name), args)
      ->description("The expert cache's size, in experts over all layers; by default a sixth of them");
}

/// Lists a command's options for `gather_options`. A config file and the environment may set only the model
/// and the options that the server has too.
std::vector<offered_option> options_of(const CLI::App& command) {
  std::vector<offered_option> offered;
  for (const CLI::Option* option : command.get_options()) {
    if (option->get_positional()) {
      offered.push_back({"model", "MODEL", option->get_name() == "MODEL"});
      continue;
    }
    const std::string &name = option->get_lnames().front(), &group = option->get_group();
    const std::string values = option->get_items_expected_max() == 0 ? "" : option->get_type_name();
    offered.push_back({name, values, detail::is_among(group, "Engine|Sampling|Replies") || name == "config"});
  }
  return offered;
}

const CLI::App& command_named(const CLI::App& program, const std::string& name) {
  std::vector<std::string> names;
  for (const CLI::App* command : program.get_subcommands({})) {
    if (command->get_name() == name) return *command;
    names.push_back(command->get_name());
  }
  const std::string nearest = nearest_name(names, name, name_style::key);
  detail::fail<usage_error>("{} is not a command; {}", detail::quote(name),
                            nearest.empty() ? "see --help" : "did you mean " + nearest + "?");
}

/// Rewrites the command line with only our own flags, adding the options from a config file and the
/// environment, so that CLI11 can parse it.
std::vector<std::string> in_own_names(const CLI::App& program, std::vector<std::string> typed) {
  if (typed.empty() || typed.front().starts_with('-')) return typed;
  const CLI::App& command = command_named(program, typed.front());
  const std::vector<offered_option> offered = options_of(command);
  std::vector<std::string> words{typed.front()}, model;
  for (const auto& [name, value, origin] :
       gather_options(std::span(typed).subspan(1), offered, other_keys::skip)) {
    if (name == "model") {
      model = {"--", value};
    } else if (find_option(offered, name, name_style::key)->values.empty()) {
      words.push_back(name == "help" ? "--help" : fmt::format("--{}={}", name, value));
    } else {
      words.insert(words.end(), {"--" + name, value});
    }
  }
  words.insert(words.end(), model.begin(), model.end());
  return words;
}

void run(int count, char** words) {
  arguments args;
  CLI::App program("Runs mixture-of-experts models that are larger than the GPU's memory.", "strata-cli");
  program.set_version_flag("--version", STRATA_VERSION);
  program.option_defaults()->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
  program.require_subcommand(1);
  add_commands(program, args);
  const std::vector<std::string> own = in_own_names(program, {words + 1, words + count});
  try {
    program.parse(std::vector(own.rbegin(), own.rend()));
  } catch (const CLI::Success& request) {
    program.exit(request);
  } catch (const CLI::ParseError& problem) {
    detail::fail<usage_error>("{}; see --help", problem.what());
  }
}

}  // namespace
}  // namespace strata::app

int main(int count, char** words) {
  return strata::app::run_program("strata-cli", [&] { strata::app::run(count, words); });
}
