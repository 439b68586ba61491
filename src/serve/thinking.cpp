#include "strata/serve/thinking.hpp"

#include <nlohmann/json.hpp>

#include "strata/core/parse.hpp"
#include "strata/core/wording.hpp"

namespace strata::detail::serve {
namespace {

constexpr std::string_view off_words = "false|off|0|disabled", on_words = "true|on|1|enabled|adaptive";

/// A string, a boolean or a number as a word in lower case. Empty for any other value.
std::string word_in(const field& given) {
  if (given.is_text()) return lower_case(given.text());
  return given && given.value().is_primitive() ? text_of(given.value()) : "";
}

field member_of(const field& given, std::string_view name) {
  return given.is_object() ? given[name] : field();
}

/// Reads the controls as they stand, without giving a budget any further meaning. Where there are several
/// spellings of one control, the last that is listed here counts.
thinking_controls stated_in(const field& body) {
  const field variables = body["chat_template_kwargs"], thinking = body["thinking"],
              reasoning = body["reasoning"];
  thinking_controls said;
  for (const field& given : {body["reasoning_effort"], member_of(variables, "reasoning_effort")})
    if (const std::string_view effort = effort_in(given); !effort.empty()) said.effort = effort;
  said.is_on = member_of(variables, "enable_thinking").otherwise(body["enable_thinking"]).flag();
  for (const field& given : {member_of(variables, "thinking"), body["think"], thinking, reasoning,
                             member_of(thinking, "enabled"), member_of(reasoning, "enabled")}) {
    const std::string word = word_in(given);
    if (is_among(word, off_words) || is_among(word, on_words)) said.is_on = is_among(word, on_words);
    if (is_among(word, effort_names)) said.effort = effort_in(given);
  }
  if (const std::string type = word_in(member_of(thinking, "type")); !type.empty())
    said.is_on = !is_among(type, off_words) && type != "none";
  for (const field& holder : {thinking, reasoning, body["output_config"]})
    if (const std::string_view effort = effort_in(member_of(holder, "effort")); !effort.empty())
      said.effort = effort;
  said.budget = member_of(thinking, "budget_tokens")
                    .otherwise(member_of(reasoning, "max_tokens"))
                    .otherwise(body["reasoning_budget"])
                    .otherwise(request_defaults::given_in(body, "reasoning_budget_tokens"))
                    .otherwise(member_of(variables, "thinking_budget"))
                    .integer(-1, 1 << 30);
  return said;
}

std::optional<bool> thinks(const thinking_controls& said) {
  return said.is_on || said.effort.empty() ? said.is_on : std::optional(said.effort != "none");
}

std::optional<chat::effort> level_of(std::string_view effort) {
  if (is_among(effort, "minimal|low")) return chat::effort::low;
  if (is_among(effort, "xhigh|max")) return chat::effort::max;
  if (effort == "medium") return chat::effort::medium;
  return effort == "high" ? std::optional(chat::effort::high) : std::nullopt;
}

}  // namespace

std::string_view effort_in(const field& given) {
  const std::string word = word_in(given);
  if (!given || given.is("") || is_among(word, "default|auto")) return {};
  return is_among(word, off_words) ? "none"
                                   : split(effort_names, '|')[given.choice(effort_names).value_or(0)];
}

thinking_controls thinking_in(const field& body) {
  thinking_controls said = stated_in(body);
  if (said.budget == 0) said.is_on = false;
  if (said.budget > 0) said.is_on = thinks(said).value_or(true);
  return said;
}

void set_up_thinking(const thinking_controls& asked, const request_defaults& defaults,
                     const request_defaults& settings, chat::conversation& talk, reply_rules& rules) {
  const thinking_controls usual = stated_in(field(defaults.values()));
  talk.thinking = thinks(asked) ? thinks(asked) : thinks(usual);
  talk.level = level_of(asked.effort.empty() ? usual.effort : asked.effort);
  talk.level_at_end = settings["effort_position"].is("end");
  if (const field given = settings["chat_template_kwargs"]) {
    json variables = given.value();
    // Some templates call their switch "thinking". A default for it must not undo the request's choice.
    if (talk.thinking && given["thinking"].value().is_boolean()) variables["thinking"] = *talk.thinking;
    talk.template_variables = text_of(variables);
  }

  if (const std::int64_t budget = asked.budget.value_or(usual.budget.value_or(0)); budget > 0)
    rules.thinking_budget = static_cast<int>(budget);
  // Some templates open a thinking block even when thinking is off. A budget of 0 closes it at once.
  if (talk.thinking == false) rules.thinking_budget = 0;
  rules.recovers_from_loops = settings["reasoning_loop_recovery"].flag().value_or(true);
}

}  // namespace strata::detail::serve
