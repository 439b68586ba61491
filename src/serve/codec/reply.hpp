#pragma once

// The model's reply to a request, in a form that belongs to no one API.

#include <span>

#include "strata/runtime/schedule/job.hpp"
#include "strata/serve/field.hpp"
#include "strata/text/tokenizer.hpp"

namespace strata::detail::serve {

inline constexpr std::string_view default_call_prefix = "call_";

struct reply_part {
  enum class kind { thinking, text, call };

  kind what = kind::text;
  std::string text;      ///< For a tool call, its arguments as JSON.
  std::string name, id;  ///< Set only for a tool call.
  /// Whether it ended before it was complete: at the token limit or, for a tool call, by breaking off.
  bool cut = false;
  std::size_t first_score = 0, end_score = 0;  ///< The range of the part's tokens in its reply's `scores`.
};

struct token_choice {
  scored_token chosen;
  std::vector<scored_token> best;
};

enum class ending { stop, stop_string, calls, length };

struct reply {
  int index = 0;  ///< Its position among the replies to the request.
  std::vector<reply_part> parts;
  /// The log probabilities of the answer's tokens, or of every token of a raw completion, if the request
  /// asked for them. If it asked for the prompt's too, those come first, and the very first is a NaN.
  std::vector<token_choice> scores;
  std::vector<token_id> generated{};
  reuse_report reuse;

  // The remaining members are set when the reply ends.
  ending why = ending::stop;
  std::string stop_string;
  int tokens = 0, thinking_tokens = 0;
  generation_timings timings;

  /// The concatenated text of all the parts of one kind.
  std::string joined(reply_part::kind what) const;
};

/// A tool call's arguments as a JSON object, which is empty if the call is incomplete.
json arguments_of(const reply_part& call);

/// `prefix` followed by 96 random bits, so that the id is unique and cannot be guessed.
std::string new_id(std::string_view prefix);
std::int64_t unix_time();

}  // namespace strata::detail::serve
