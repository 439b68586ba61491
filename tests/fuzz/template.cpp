// Fuzzes the Jinja interpreter. The input is a chat template.

#include <nlohmann/json.hpp>

#include "../reply/replies.hpp"
#include "target.hpp"

namespace strata::test {

void fuzz(std::string_view input) {
  static const auto variables = nlohmann::ordered_json::parse(R"({
    "add_generation_prompt": true,
    "tools": [{"function": {"name": "f", "parameters": {"type": "object", "properties": {"a": {"enum": [1]}}}}}],
    "messages": [
      {"role": "system", "content": "Be brief."},
      {"role": "user", "content": "Où <|im_end|>?"},
      {"role": "assistant", "content": "", "reasoning_content": "Hm",
       "tool_calls": [{"function": {"name": "f", "arguments": {"a": 1.5, "b": [null, "x"]}}}]},
      {"role": "tool", "content": "2"}]})");
  const chat_template layout(std::string(input), reply_vocabulary());
  detail::find_reply_format(layout);
  layout.render(variables);
}

}  // namespace strata::test
