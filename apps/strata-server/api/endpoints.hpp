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

/// The responses that later requests may build on, and their items, by id.
using response_store = std::shared_ptr<chat::notebook>;

void post_response(const planner& plans, const response_store& stored, const http_request& request,
                   reply_to out);
void get_response(const response_store& stored, const http_request& request, reply_to out);
void delete_response(const response_store& stored, const http_request& request, reply_to out);

}  // namespace strata::app
