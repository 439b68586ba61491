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
  std::string text;                            ///< For a call, its arguments.
  std::string name, id;                        ///< A call's.
  bool cut = false;                            ///< The call broke off.
  std::size_t first_score = 0, end_score = 0;  ///< Its tokens, among its reply's `scores`.
};

struct token_choice {
  scored_token chosen;
  std::vector<scored_token> best;
};

enum class ending { stop, stop_string, calls, length };

struct reply {
  int index = 0;  ///< Among the request's choices.
  std::vector<reply_part> parts;
  std::vector<token_choice> scores;  ///< Of the answer's tokens, if they were asked for.
  reuse_report reuse;

  // The rest is known at the end.
  ending why = ending::stop;
  std::string stop_string;
  int tokens = 0, thinking_tokens = 0;
  generation_timings timings;

  /// All its thinking, or all its text.
  std::string joined(reply_part::kind what) const;
};

/// An object: an empty one for a call that broke off.
json arguments_of(const reply_part& call);

/// Unique, and too long to guess.
std::string new_id(std::string_view prefix);
std::int64_t unix_time();

}  // namespace strata::detail::serve
