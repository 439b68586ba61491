#include "openai/choices_codec.hpp"

namespace strata::detail::serve {

parsed_request parse_completion_fields(const http_request& request, const field& body) {
  parsed_request asked(request, body);
  asked.rules.stop_strings = stop_strings_in(body["stop"]);
  const field format = body["response_format"];
  asked.set_openai_answer_format(body, format, format["json_schema"].otherwise(format));
  return asked;
}

int choices_in(const field& body) { return static_cast<int>(body["n"].integer(1, most_choices).value_or(1)); }

bool asks_for_no_tokens(const field& body) {
  return request_defaults::given_in(body, "max_tokens").integer() == 0;
}

std::string_view finish_reason_of(ending why) {
  return why == ending::length ? "length" : why == ending::calls ? "tool_calls" : "stop";
}

json timings_of(const generation_timings& took, int tokens) {
  const auto rate = [](int count, double seconds) { return seconds > 0 ? count / seconds : 0.0; };
  const auto each_ms = [](int count, double seconds) { return count > 0 ? 1000 * seconds / count : 0.0; };
  return {{"cache_n", took.reused_tokens},
          {"prompt_n", took.prompt_tokens},
          {"prompt_ms", 1000 * took.prompt_seconds},
          {"prompt_per_token_ms", each_ms(took.prompt_tokens, took.prompt_seconds)},
          {"prompt_per_second", rate(took.prompt_tokens, took.prompt_seconds)},
          {"predicted_n", tokens},
          {"predicted_ms", 1000 * took.decode_seconds},
          {"predicted_per_token_ms", each_ms(took.decoded_tokens, took.decode_seconds)},
          {"predicted_per_second", rate(took.decoded_tokens, took.decode_seconds)},
          {"draft_n", took.drafted},
          {"draft_n_accepted", took.accepted}};
}

json progress_of(const reply& waiting, int tokens, double seconds) {
  return {{"total", waiting.reuse.prompt_tokens},
          {"cache", waiting.reuse.reused},
          {"processed", tokens},
          {"time_ms", static_cast<std::int64_t>(1000 * seconds)}};
}

}  // namespace strata::detail::serve
