#pragma once

// Splits a stream of generated tokens into thinking, answer text and tool calls.

#include <memory>
#include <string>
#include <vector>

#include "strata/text/reply_rules.hpp"

namespace strata::detail {

/// One event from `reply_parser`. Thinking comes first, then text and tool calls in the order generated. Only
/// gpt-oss and Gemma can go back to thinking. Each call is a `call_begun`, any number of `arguments`, and
/// then either `call_ended` or `call_cut`.
struct reply_piece {
  enum class kind {
    thinking,
    text,
    call_begun,  ///< `text` is the tool's name, which may be one that the model made up.
    /// `text` is the next fragment of the call's JSON object. A call without arguments has `{}`.
    arguments,
    call_ended,
    call_cut,  ///< The call was truncated, or its arguments are lost or not JSON. It must not be run.
  };

  kind what = kind::text;
  std::string text;  ///< Valid UTF-8. Empty for `call_ended` and `call_cut`, and only for them.

  friend bool operator==(const reply_piece&, const reply_piece&) = default;
};

/// Why the parser asks for generation to stop before the model produces a stop token.
enum class early_end {
  none,
  stop_string,
  repetition,  ///< `reply_rules::max_repeats` was reached. The APIs report this like the token limit.
};

/// Streaming parser for one reply, in linear time. Once adjacent pieces of the same kind are joined, the
/// output depends only on the reply's bytes, never on the token boundaries. No reply makes it throw.
///
/// Tags are dropped, as is white space around thinking and tool calls. All other text is reported unchanged.
/// Text that could be the start of a tag or a stop string is held back until that is decided.
class reply_parser {
 public:
  /// Keeps no reference to `rules`. Throws `usage_error` if they exceed a limit, or a schema is not JSON.
  reply_parser(const tokenizer& vocabulary, const reply_rules& rules);
  reply_parser(reply_parser&&) noexcept;
  reply_parser& operator=(reply_parser&&) noexcept;
  ~reply_parser();

  /// Parses `token` and returns the pieces that it completes, often none. Does nothing once `ended()` reports
  /// an early end.
  std::vector<reply_piece> push(token_id token);

  /// Returns what was held back. Call it once, last, however the reply ended. `whole` means that the model
  /// ended the reply itself, with a stop token. Only then is a tool call accepted without its closing tags,
  /// or extracted from a `<think>` block that was never closed.
  std::vector<reply_piece> finish(bool whole);

  /// Says whether generation should stop, and why. Check it after each `push`, and again after `finish`.
  early_end ended() const;
  /// The stop string that matched, if `ended()` is `early_end::stop_string`.
  const std::string& stop_string() const;

  /// Whether the answer is currently inside Markdown code, where a tool call counts as quoted text.
  bool is_in_code() const;
  bool is_thinking() const;
  /// The number of thinking tokens so far, including those of `<think>`, `</think>` and Harmony's headers.
  int thinking_tokens() const;

 private:
  class reader;

  std::unique_ptr<reader> reader_;
};

}  // namespace strata::detail
