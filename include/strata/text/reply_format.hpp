#pragma once

// Detects, from a model's chat template, how the model marks its thinking and its tool calls.

#include <span>
#include <string_view>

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
  /// `<tool_call>f<arg_key>a</arg_key><arg_value>1</arg_value></tool_call>`. GLM.
  key_value,
  /// `<|tool_call>call:f{a:1}<tool_call|>`, where a string stands unescaped between two `<|"|>`. Gemma 4.
  gemma,
  /// `<|channel|>commentary to=functions.f<|message|>{"a": 1}`, as a message of its own. gpt-oss.
  harmony,
};

/// The markup of the models that share a `call_syntax`. The defaults are Qwen's.
struct reply_markup {
  std::string_view think = "<think>", think_end = "</think>";
  /// The white space that the model writes after `think`, before `think_end` and after it.
  std::string_view before_thought = "\n", after_thought = "\n", before_answer = "\n\n";
  std::string_view answer{};  ///< The header of the answer, if it has one.
  std::string_view call = "<tool_call>", call_end = "</tool_call>";  ///< Empty where there is no such tag.

  const char* reasoning_field = "reasoning_content";  ///< Where the template looks for a message's thinking.
  bool shows_text_with_calls = true;                  ///< Whether a message can have both text and calls.
  bool shows_parallel_calls = true;
  bool results_end_turn = true;  ///< False if the model's turn goes on after the results of its calls.
};

const reply_markup& markup_of(call_syntax syntax);

/// The conventions of a model's replies, as `find_reply_format` infers them from its chat template.
struct reply_format {
  call_syntax calls = call_syntax::tagged_json;
  bool thinks = false;  ///< Whether the model may think before it answers.
  /// Whether the template renders `tools` into the prompt. If not, the caller must describe the tools in a
  /// system message.
  bool lists_tools = false;
  /// Whether the template renders a message's `tool_calls`. If not, the caller must put earlier calls into
  /// the message's content.
  bool writes_calls = false;

  const reply_markup& markup() const { return markup_of(calls); }
};

reply_format find_reply_format(const chat_template& layout);

/// Whether the reply to a prompt starts inside the thinking. `<think>` stands for `reply_markup::think`.
enum class thinking_state {
  closed,    ///< The reply has no thinking; all of it is the answer.
  possible,  ///< The model thinks if it starts its reply with `<think>`.
  open,      ///< The prompt ends with `<think>`, so the reply starts as thinking.
};

/// Returns the thinking state at the end of `prompt`. It examines only the last few tokens.
thinking_state thinking_after(std::span<const token_id> prompt, const reply_format& format,
                              const tokenizer& vocabulary);

}  // namespace strata::detail
