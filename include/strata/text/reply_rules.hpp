#pragma once

// What a request demands of the generated reply: tools, a JSON schema, stop strings and a thinking budget.

#include <optional>
#include <string>
#include <vector>

#include "strata/text/reply_format.hpp"

namespace strata::detail {

/// A JSON Schema. docs/text.md lists the keywords that are enforced, and the limits.
struct json_schema {
  std::string text = R"({"type": "object"})";  ///< The schema. The default accepts any object.
  bool strict = false;                         ///< Reject, rather than ignore, unenforceable keywords.
};

/// A grammar or a regular expression that a whole answer must match. docs/text.md describes both notations.
struct answer_pattern {
  enum class notation { gbnf, regex };

  notation in = notation::gbnf;
  std::string text;
};

/// What the input of one of OpenAI's custom tools must match: a grammar in Lark's notation, or a regex.
struct input_grammar {
  bool is_regex = false;
  std::string text;
};

struct callable_tool {
  std::string name;
  json_schema parameters;  ///< A strict schema is enforced even with `call_policy::automatic`.
  /// If set, `parameters` must be strict and describe one string, which has to match this.
  std::optional<input_grammar> input{};
};

enum class call_policy {
  automatic,  ///< Text, calls, or text and then calls.
  none,       ///< Text only.
  required,   ///< Calls only, and at least one.
};

/// The rules for one request's reply. Pass the same rules to `constraint_factory::make`, which enforces them,
/// and to `reply_parser`, which parses by them. The defaults suit a raw completion: the text is reported
/// exactly as generated.
struct reply_rules {
  call_syntax syntax = call_syntax::tagged_json;     ///< From `find_reply_format`.
  thinking_state thinking = thinking_state::closed;  ///< From `thinking_after`.
  /// The prompt ends partway through the thinking, so leading white space is kept.
  bool continues_thinking = false;
  /// The start of the unfinished thinking or answer, if the prompt holds it.
  std::string continued_text{};

  std::vector<callable_tool> tools;  ///< If empty, nothing is parsed as a tool call.
  call_policy calls = call_policy::automatic;
  /// If set, only this tool may be called. With `required`, that forces a call to it.
  std::string only_tool;
  bool parallel_calls = true;
  /// The prompt shows other tools besides `tools`, which must not be called.
  bool forbids_other_tools = false;

  /// Structured output. If set, the reply is one JSON value that matches this schema, or tool calls if
  /// `calls` allows them.
  std::optional<json_schema> answer;
  /// The same for an answer that is not JSON. At most one of the two may be set.
  std::optional<answer_pattern> pattern{};

  /// The answer ends just before the first of these strings to be completed. Thinking and tool calls are not
  /// searched. At most 64 strings of at most 1,024 bytes each; empty ones are ignored.
  std::vector<std::string> stop_strings;
  int max_repeats = 256;  ///< The reply ends after this many identical tokens in a row. 0 means no limit.

  /// The thinking is closed after this many thinking tokens, or sooner: see `capped_thinking_budget`.
  std::optional<int> thinking_budget;
  /// The token limit of the whole reply. Even without a `thinking_budget`, the thinking is closed early
  /// enough to leave room for an answer.
  std::optional<int> max_tokens;
  /// Closes the thinking if its last 2,048 bytes repeat with a period of at most 256 bytes.
  bool recovers_from_loops = true;
};

}  // namespace strata::detail
