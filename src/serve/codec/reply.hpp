#pragma once

// A reply as it grows, and the seam at which each API puts it in its own words.

#include <span>

#include "api/long_lists.hpp"
#include "strata/runtime/schedule/job.hpp"
#include "strata/text/tokenizer.hpp"

namespace strata::app {

struct reply_part {
  enum class kind { thinking, text, call };

  kind what = kind::text;
  std::string text;                            ///< For a call, its arguments.
  std::string name, id;                        ///< A call's.
  bool cut = false;                            ///< The call broke off.
  std::size_t first_score = 0, end_score = 0;  ///< Its tokens, among its reply's `scores`.
};

struct token_choice {
  detail::scored_token chosen;
  std::vector<detail::scored_token> best;
};

enum class ending { stop, stop_string, calls, length };

struct reply {
  int index = 0;  ///< Among the request's choices.
  std::vector<reply_part> parts;
  std::vector<token_choice> scores;  ///< Of the answer's tokens, if they were asked for.
  detail::reuse_report reuse;

  // The rest is known at the end.
  ending why = ending::stop;
  std::string stop_string;
  int tokens = 0, thinking_tokens = 0;
  generation_timings timings;

  /// All its thinking, or all its text.
  std::string joined(reply_part::kind what) const;
};

/// Writes the replies to one request. It is called by one thread at a time. For a stream the calls go
/// `opening`; for each reply `progress`, its parts and `reply_ended`; and `closing`, or at any time
/// `failure`. Each gives the events to send. Otherwise only `whole` is called.
class reply_codec {
 public:
  virtual ~reply_codec() = default;

  long_lists lists;  ///< What it gives must be expanded by these.

  virtual std::string_view call_prefix() const { return "call_"; }
  /// Whether the API gives this call's arguments as text, which can go out before the call is known to be
  /// whole. If not, the codec sees only whole calls.
  virtual bool streams_arguments(const reply_part& /*call*/) const { return true; }
  /// For a failure before anything was sent.
  virtual http_reply refusal(const http_error& problem) const { return plain_error(problem); }

  virtual http_reply whole(std::span<const reply> replies) = 0;

  virtual std::string opening(std::span<const reply> replies) = 0;
  /// An event that says nothing. Clients' timers take no notice of a comment.
  virtual std::string keep_alive() = 0;
  virtual std::string progress(const reply& /*waiting*/, int /*tokens*/, double /*seconds*/) { return {}; }
  /// These three are about the last of the parts so far.
  virtual std::string part_begun(const reply& so_far) = 0;
  virtual std::string part_grew(const reply& so_far, const std::string& more) = 0;
  virtual std::string part_ended(const reply& /*so_far*/) { return {}; }
  virtual std::string reply_ended(const reply& /*done*/) { return {}; }
  virtual std::string closing(std::span<const reply> replies) = 0;
  virtual std::string failure(const http_error& problem) = 0;
};

/// An object: an empty one for a call that broke off.
json arguments_of(const reply_part& call);

/// Unique, and too long to guess.
std::string new_id(std::string_view prefix);
std::int64_t unix_time();

/// A server-sent event, named after its "type" if it has one.
std::string event_of(const json& data);

}  // namespace strata::app
