#pragma once

#include <span>

#include "strata/text/chat_template.hpp"

namespace strata::detail {

/// How a model writes a call of the tool `f`.
enum class call_syntax {
  /// `<tool_call><function=f><parameter=a>1</parameter></function></tool_call>`, a line for each part.
  /// Flash-Next, Qwen3.5 and Qwen3-Coder.
  tagged_parameters,
  /// `<tool_call>{"name": "f", "arguments": {"a": 1}}</tool_call>`. Qwen3, Granite 4, and the default.
  tagged_json,
  /// `<|tool_call|>[{"name": "f", "arguments": {"a": 1}}]`. Granite 3.
  json_list,
  /// `{"name": "f", "parameters": {"a": 1}}` as the whole answer. Llama 3.
  bare_json,
};

/// What a chat template reveals of the model's replies.
struct reply_format {
  call_syntax calls = call_syntax::tagged_json;
  bool thinks = false;  ///< Whether the model may think first, between `<think>` and `</think>`.
  /// Whether the template shows the model its `tools`. If not, the caller must, in a system message.
  bool lists_tools = false;
  /// Whether the template writes a message's `tool_calls`. If not, they belong in its content.
  bool writes_calls = false;
};

reply_format find_reply_format(const chat_template& layout);

/// Where a prompt leaves the model.
enum class thinking_state {
  closed,    ///< The reply is all answer.
  possible,  ///< The model thinks if it starts its reply with `<think>`.
  open,      ///< The prompt ends with `<think>`, so the reply starts as thinking.
};

/// Looks only at the last few tokens.
thinking_state thinking_after(std::span<const token_id> prompt, const reply_format& format,
                              const tokenizer& vocabulary);

}  // namespace strata::detail
