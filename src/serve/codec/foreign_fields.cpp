#include "codec/foreign_fields.hpp"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "strata/core/parse.hpp"
#include "strata/core/strings.hpp"

namespace strata::detail::serve {
namespace {

struct ignorable_fields {
  std::string_view names;  ///< Field names, separated by spaces. "a.b" is the member b of the object a.
  /// The value, as JSON, that asks for what this server does anyway. A string may have several, joined by
  /// '|'.
  std::string_view neutral;
  /// The routes that do support these fields, as parts of paths separated by spaces. "^" stands for the start
  /// of the path.
  std::string_view obeyed_on{};
};

constexpr auto ignorable = std::to_array<ignorable_fields>({
    {"mirostat top_a top_n_sigma dynatemp_range smoothing_factor min_keep min_tokens n_keep n_discard "
     "n_indent n_cache_reuse t_max_prompt_ms t_max_predict_ms repetition_penalty_range "
     "no_repeat_ngram_size epsilon_cutoff eta_cutoff penalty_alpha",
     "0"},
    {"tfs_z best_of length_penalty guidance_scale num_beams typical rep_pen", "1"},
    {"adaptive_target id_slot", "-1"},
    {"n_probs", "0", "^/completion /infill"},
    {"n_cmpl", "1", "^/completion /infill"},
    {"return_tokens", "null", "^/completion /infill"},
    {"cache_prompt add_generation_prompt skip_special_tokens include_reasoning parse_tool_calls "
     "separate_reasoning",
     "true"},
    {"n", "1", "/completion /infill"},
    {"stop response_format", "null", "/completion /infill"},
    {"echo suffix", "null", "/v1/completions"},
    {"stop_sequences output_config.format", "null", "/v1/messages"},
    {"instructions previous_response_id", "null", "/responses"},
    {"system", "null", "/chat/ /v1/messages"},
    {"logprobs", "null", "/chat/ /v1/completions /responses"},
    {"top_logprobs", "0", "/chat/ /responses"},
    {"tools tool_choice", "null", "/chat/ /v1/messages /responses"},
    {"parallel_tool_calls", "true", "/chat/ /responses"},
    {"text.format", R"({"type": "text"})", "/responses"},
    {"reasoning_effort reasoning thinking think enable_thinking reasoning_budget reasoning_budget_tokens "
     "thinking_budget_tokens chat_template_kwargs",
     "null", "/chat/ /v1/messages /responses /api/"},
    {"reasoning_format", R"("auto|deepseek")"},
    {"truncation", R"("disabled")"},
    {"verbosity text.verbosity", R"("medium")"},
    {"modalities", R"(["text"])"},
    {"samplers sampler_order use_beam_search stop_token_ids bad_words banned_strings allowed_token_ids "
     "include_stop_str_in_output truncate_prompt_tokens prompt_logprobs post_sampling_probs "
     "logits_processors lora chat_template documents prediction audio web_search_options max_tool_calls "
     "context_management mcp_servers container options reasoning.exclude regex ebnf sampling_params "
     "return_token_ids return_tokens_as_token_ids timings_per_token verbose reasoning_budget_message "
     "reasoning_budget_start_tag reasoning_budget_end_tags reasoning_control max_thinking_tokens "
     "disable_reasoning grammar_triggers preserved_tokens speculative chat_template_args extra_body "
     "stream_options.continuous_usage_stats",
     "null"},
});

field field_at(const field& body, std::string_view name) {
  field outer = body[take_until(name, '.')];
  if (name.empty()) return outer;
  return outer.is_object() ? outer[name] : field();
}

bool is_harmless(const field& given, const json& neutral) {
  if (!given || given.is("") || given.value() == neutral) return true;
  if (neutral.is_string() && given.is_text()) return is_among(given.text(), neutral.get<std::string>());
  return neutral != true && asks_nothing(given);
}

}  // namespace

bool asks_nothing(const field& given) {
  return given.value().empty() || given.value() == false || given.is("") || given.is("none") ||
         given.is("auto");
}

void refuse_unsupported(const field& body) {
  constexpr auto cures = std::to_array<std::pair<std::string_view, std::string_view>>({
      {"functions", "none, and the same functions in tools"},
      {"function_call", "none, and the same choice in tool_choice"},
      {"image_data", "none, and the pictures in a message to /v1/chat/completions"},
      {"strata_mcp", "false, and use /mcp to list the tools and call them"},
  });
  for (const auto& [name, cure] : cures)
    if (!asks_nothing(body[name])) body[name].refuse(cure);
}

std::string ignored_fields(std::string_view path, const field& body) {
  const std::string anchored = "^" + std::string(path);
  const auto is_in_path = [&](std::string_view part) { return anchored.find(part) != std::string::npos; };
  std::string found;
  for (const auto& [names, neutral, obeyed_on] : ignorable) {
    if (!obeyed_on.empty() && std::ranges::any_of(split(obeyed_on, ' '), is_in_path)) continue;
    const json harmless = json::parse(neutral);
    for (const std::string_view name : split(names, ' ')) {
      if (is_harmless(field_at(body, name), harmless)) continue;
      (found += found.empty() ? "ignored " : ", ") += name;
    }
  }
  return found;
}

}  // namespace strata::detail::serve
