#pragma once

#include "api/reply.hpp"
#include "served_model.hpp"
#include "strata/chat/prompt.hpp"
#include "strata/text/reply_rules.hpp"

namespace strata::app {

/// One reply, ready to be written.
struct planned_reply {
  detail::job work;  ///< All but its listener.
  detail::reply_rules rules;
  std::optional<detail::chat::reply_place> place;  ///< Set: `reply_plan::prompts` is to remember it.
};

struct reply_plan {
  std::vector<planned_reply> replies;
  std::shared_ptr<detail::chat::prompt_builder> prompts;
  bool streams = false;
  request_label label;
};

/// Submits the jobs and returns; the client hears the rest from the engine's thread, and cancels them by
/// leaving. It throws if one is refused; if that is the first, nothing has been sent.
void run_replies(served_model& model, reply_plan plan, std::unique_ptr<reply_codec> codec,
                 const std::shared_ptr<responder>& out);

}  // namespace strata::app
