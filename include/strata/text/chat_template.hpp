#pragma once

#include <ctime>
#include <functional>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "strata/text/tokenizer.hpp"

namespace strata {

struct chat_message {
  std::string role;
  std::string content;
  /// An assistant message's thinking text. If it is not empty, templates see it as `reasoning_content`.
  std::string reasoning;
  std::string name{};  ///< Distinguishes speakers with the same role. Passed to the template unless empty.
};

struct chat_options {
  /// Ends the prompt with the opening of the assistant's turn.
  bool add_generation_prompt = true;
  /// Sets the template's `enable_thinking` variable. If unset, the template uses its own default.
  std::optional<bool> thinking;
};

/// A model's Jinja chat template. It renders a conversation into a prompt exactly as transformers'
/// `apply_chat_template` does. Immutable, so any number of threads may use one; copies are cheap.
///
/// `variables` is a JSON object of the variables that the template reads: `messages`,
/// `add_generation_prompt`, `tools` and so on. Rendering throws `error` if the template fails, or if it
/// rejects the conversation by calling `raise_exception`.
class chat_template {
 public:
  /// Returns the local time for the template function `strftime_now`. If empty, the system clock is used.
  using clock = std::function<std::tm()>;

  /// Parses `source`. Throws `error`, with the line number, if it is not a valid template.
  chat_template(std::string source, const tokenizer& vocabulary, clock now = {});

  /// Loads the template from a GGUF's `tokenizer.chat_template` key. Throws `error` if there is none.
  static chat_template from_metadata(const detail::metadata& keys, const tokenizer& vocabulary,
                                     clock now = {});

  std::string render(const nlohmann::ordered_json& variables) const;
  std::string render(std::span<const chat_message> messages, const chat_options& options = {}) const;

  /// Renders and tokenizes the prompt, without letting the conversation inject special tokens: `<|im_end|>`
  /// or `</think>` inside a message, tool or document is tokenized as plain text. The exception is an
  /// assistant's message, which may produce the tokens that belong inside a reply, such as `<think>` and
  /// `<tool_call>`.
  std::vector<token_id> encode(const nlohmann::ordered_json& variables) const;
  std::vector<token_id> encode(std::span<const chat_message> messages,
                               const chat_options& options = {}) const;

  /// The template's text, with no byte-order mark.
  const std::string& source() const;

 private:
  struct state;

  std::shared_ptr<const state> state_;
};

}  // namespace strata
