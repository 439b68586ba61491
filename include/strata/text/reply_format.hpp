#pragma once

// Detects, from a model's chat template, how the model marks its thinking and its tool calls.

#include <span>

#include "strata/text/chat_template.hpp"

namespace strata::detail {

/// The syntax in which a model generates tool calls. Each example calls the tool `f` with `a` = 1.
enum class call_syntax {
  /// `<tool_call><function=f><parameter=a>1</parameter></function></tool_call>`, with each tag and value on
  /// its own line. Used by Flash-Next, Qwen3.5 and Qwen3-Coder.
  tagged_parameters,
  /// `<tool_call>{"name": "f", "arguments": {"a": 1}}</tool_call>`. Qwen3, Granite 4, and the default.
  tagged_json,
  /// `<|tool_call|>[{"name": "f", "arguments": {"a": 1}}]`. Granite 3.
  json_list,
  /// `{"name": "f", "parameters": {"a": 1}}` as the whole answer. Llama 3.
  bare_json,
};

/// The conventions of a model's replies, as `find_reply_format` infers them from its chat template.
struct reply_format {
  call_syntax calls = call_syntax::tagged_json;
  bool thinks = false;  ///< Whether the model may think first, between `<think>` and `</think>`.
  /// Whether the template renders `tools` into the prompt. If not, the caller must describe the tools in a
  /// system message.
  bool lists_tools = false;
  /// Whether the template renders a message's `tool_calls`. If not, the caller must put earlier calls into
  /// the message's content.
  bool writes_calls = false;
};

reply_format find_reply_format(const chat_template& layout);

/// Whether the reply to a prompt starts inside a `<think>` block.
enum class thinking_state {
  closed,    ///< The reply has no thinking; all of it is the answer.
  possible,  ///< The model thinks if it starts its reply with `<think>`.
  open,      ///< The prompt ends with `<think>`, so the reply starts as thinking.
};

/// Returns the thinking state at the end of `prompt`. It examines only the last few tokens.
thinking_state thinking_after(std::span<const token_id> prompt, const reply_format& format,
                              const tokenizer& vocabulary);

}  // namespace strata::detail
