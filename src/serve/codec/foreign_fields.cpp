#include "codec/foreign_fields.hpp"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "strata/core/parse.hpp"
#include "strata/core/strings.hpp"

namespace strata::detail::serve {
namespace {

/// Whether a field has an empty or default value. Clients send many such fields without meaning anything by
/// them.
bool asks_nothing(const field& given) {
  return given.value().empty() || given.value() == false || given.is("") || given.is("none") ||
         given.is("auto");
}

struct ignorable_fields {
  std::string_view names;    ///< Field names, separated by spaces. "a.b" is the member b of the object a.
  std::string_view neutral;  ///< The value, as JSON, that asks for what this server does anyway.
  /// The routes that do support these fields, as parts of paths separated by spaces.
  std::string_view obeyed_on{};
};

constexpr auto ignorable = std::to_array<ignorable_fields>({
    {"mirostat top_a top_n_sigma dry_multiplier xtc_probability dynatemp_range smoothing_factor min_keep "
     "min_tokens "
     "n_probs n_keep n_discard n_indent t_max_predict_ms no_repeat_ngram_size epsilon_cutoff eta_cutoff "
     "penalty_alpha",
     "0"},
    {"typical_p typ_p tfs_z best_of length_penalty guidance_scale num_beams n_cmpl", "1"},
    {"cache_prompt add_generation_prompt skip_special_tokens include_reasoning", "true"},
    {"n", "1", "/completions"},
    {"stop response_format", "null", "/completions"},
    {"echo suffix", "null", "/v1/completions"},
    {"stop_sequences output_config", "null", "/v1/messages"},
    {"instructions previous_response_id", "null", "/v1/responses"},
    {"system", "null", "/chat/ /v1/messages"},
    {"logprobs", "null", "/completions /v1/responses"},
    {"top_logprobs", "0", "/chat/ /v1/responses"},
    {"tools tool_choice", "null", "/chat/ /v1/messages /v1/responses"},
    {"parallel_tool_calls", "true", "/chat/ /v1/responses"},
    {"text.format", R"({"type": "text"})", "/v1/responses"},
    {"truncation", R"("disabled")"},
    {"verbosity text.verbosity", R"("medium")"},
    {"modalities", R"(["text"])"},
    {"samplers sampler_order use_beam_search stop_token_ids bad_words banned_strings allowed_token_ids "
     "include_stop_str_in_output truncate_prompt_tokens prompt_logprobs post_sampling_probs return_tokens "
     "logits_processors lora chat_template documents prediction audio web_search_options max_tool_calls "
     "context_management mcp_servers container options reasoning.exclude regex ebnf sampling_params "
     "return_token_ids",
     "null"},
});

field field_at(const field& body, std::string_view name) {
  field outer = body[take_until(name, '.')];
  if (name.empty()) return outer;
  return outer.is_object() ? outer[name] : field();
}

}  // namespace

void refuse_unsupported(const field& body) {
  constexpr std::string_view schema = "none, and a JSON schema as the answer's format";
  constexpr auto cures = std::to_array<std::pair<std::string_view, std::string_view>>({
      {"grammar", schema},
      {"guided_grammar", schema},
      {"guided_json", schema},
      {"guided_regex", schema},
      {"guided_choice", schema},
      {"structured_outputs", schema},
      {"functions", "none, and the same functions in tools"},
      {"function_call", "none, and the same choice in tool_choice"},
      {"strata_mcp", "false, and use /mcp to list the tools and call them"},
  });
  for (const auto& [name, cure] : cures)
    if (!asks_nothing(body[name])) body[name].refuse(cure);
}

std::string ignored_fields(std::string_view path, const field& body) {
  const auto is_in_path = [&](std::string_view part) { return path.find(part) != std::string_view::npos; };
  std::string found;
  for (const auto& [names, neutral, obeyed_on] : ignorable) {
    if (!obeyed_on.empty() && std::ranges::any_of(split(obeyed_on, ' '), is_in_path)) continue;
    const json harmless = json::parse(neutral);
    for (const std::string_view name : split(names, ' ')) {
      const field given = field_at(body, name);
      const bool switched_off = harmless == true && given.value() == false;
      if (!switched_off && (asks_nothing(given) || given.value() == harmless)) continue;
      (found += found.empty() ? "ignored " : ", ") += name;
    }
  }
  return found;
}

}  // namespace strata::detail::serve
