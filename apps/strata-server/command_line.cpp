#include <fmt/core.h>

#include <algorithm>

#include "common/engine_settings.hpp"
#include "common/options.hpp"
#include "settings.hpp"
#include "strata/core/fail.hpp"

namespace strata::app {
namespace {

/// A setting that the program offers: one of the server's own, a request default or an engine option.
struct offer {
  std::string_view group;
  std::string name, values, help;
  std::function<void(const std::string& text, program_options& options)> apply;
};

std::vector<offer> all_offers() {
  std::vector<offer> offers;
  const auto add = [&](std::string_view group, const auto& setting, auto apply) {
    offers.push_back(
        {group, std::string(setting.name), std::string(setting.values), std::string(setting.help), apply});
    std::ranges::replace(offers.back().name, '_', '-');
  };
  for (const server_setting& setting : server_settings()) {
    add("Server", setting, setting.parse);
    if (!setting.fallback.empty()) offers.back().help += fmt::format("; by default {}", setting.fallback);
  }
  for (const serve::default_setting& setting : serve::default_settings()) {
    add("Defaults for requests", setting, [&setting](const std::string& text, program_options& options) {
      options.defaults.set(setting.name, text);
    });
    if (setting.values == "true|false") offers.back().values = "off|on";
  }
  for (const engine_setting& setting : engine_settings())
    add("Engine", setting, [&setting](const std::string& text, program_options& options) {
      setting.parse(setting, text, options.engine);
    });
  return offers;
}

void print_help(const std::vector<offer>& offers) {
  fmt::print(
      "Serves a model through the APIs of OpenAI, Anthropic, llama.cpp and Ollama.\n"
      "Usage: strata-server MODEL [OPTIONS]\n"
      "       strata-server --models-dir FOLDER [OPTIONS]\n\n"
      "MODEL is a GGUF file, a folder of GGUF shards or safetensors, or hf:owner/repo[:quant].\n"
      "--max-queue, say, may also be given as max_queue in the config file, or as STRATA_MAX_QUEUE.\n"
      "A count may be written as 32k, and SECONDS as 5m or 2h.\n"
      "--help prints this, and --version the version.\n");
  std::string_view group;
  for (const offer& one : offers) {
    if (one.group != group) fmt::print("\n{}:\n", group = one.group);
    fmt::print("  --{}\n      {}\n",
               one.values == "off|on" ? "[no-]" + one.name : one.name + " " + one.values, one.help);
  }
}

}  // namespace

std::optional<program_options> read_options(std::span<const std::string> arguments) {
  const std::vector<offer> offers = all_offers();
  std::vector<offered_option> names{{"help", "", false}, {"version", "", false}};
  for (const offer& one : offers) names.push_back({one.name, one.values});

  program_options options;
  for (const given_option& given : gather_options(arguments, names)) {
    const auto known = std::ranges::find(offers, given.name, &offer::name);
    if (known == offers.end()) {
      given.name == "help" ? print_help(offers) : fmt::print("{}\n", serve::server_version());
      return std::nullopt;
    }
    try {
      known->apply(given.value, options);
    } catch (const usage_error& problem) {
      detail::fail<usage_error>("{}: {}", given.origin, problem.what());
    }
    options.given[given.name] = given.value;
  }
  std::ranges::copy(options.keys_from_file, std::back_inserter(options.network.keys));
  if (options.model.empty() && options.models.empty() && options.models_folder.empty())
    detail::fail<usage_error>("no model was named; run strata-server MODEL, or see --help");
  return options;
}

}  // namespace strata::app
