#include "openai/choices_codec.hpp"

namespace strata::detail::serve {

parsed_request parse_completion_fields(const http_request& request, const field& body) {
  parsed_request asked(request, body);
  asked.rules.stop_strings = stop_strings_in(body["stop"]);
  const field format = body["response_format"];
  asked.set_answer_format(body, format, format["json_schema"].otherwise(format));
  return asked;
}

int choices_in(const field& body) { return static_cast<int>(body["n"].integer(1, most_choices).value_or(1)); }

std::string_view finish_reason_of(ending why) {
  return why == ending::length ? "length" : why == ending::calls ? "tool_calls" : "stop";
}

json timings_of(const generation_timings& took, int tokens) {
  const auto rate = [](int count, double seconds) { return seconds > 0 ? count / seconds : 0.0; };
  return {{"cache_n", took.reused_tokens},
          {"prompt_n", took.prompt_tokens},
          {"prompt_ms", 1000 * took.prompt_seconds},
          {"prompt_per_second", rate(took.prompt_tokens, took.prompt_seconds)},
          {"predicted_n", tokens},
          {"predicted_ms", 1000 * took.decode_seconds},
          {"predicted_per_second", rate(took.decoded_tokens, took.decode_seconds)},
          {"draft_n", took.drafted},
          {"draft_n_accepted", took.accepted}};
}

}  // namespace strata::detail::serve
