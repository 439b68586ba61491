#pragma once

// The handlers behind `api::routes`.

#include "api/planner.hpp"

namespace strata::app {

using reply_to = const std::shared_ptr<responder>&;

void post_chat_completion(const planner& plans, const http_request& request, reply_to out);
void post_completion(const planner& plans, const http_request& request, reply_to out);

void post_message(const planner& plans, const http_request& request, reply_to out);
void post_count_tokens(const planner& plans, const http_request& request, reply_to out);
http_reply anthropic_error(const http_error& problem);

/// The responses that later requests may build on, and their items, for all keys.
using response_store = std::shared_ptr<chat::reply_cache>;

void post_response(const planner& plans, const response_store& all, const http_request& request,
                   reply_to out);
void get_response(const response_store& all, const http_request& request, reply_to out);
/// Deletes a response, or the conversation that requests named in `strata_conversation`, with all that is
/// kept of it.
void delete_by_id(const planner& plans, const response_store& all, const http_request& request, reply_to out);

}  // namespace strata::app
