#pragma once

// The handlers behind `inference_api::routes`.

#include "codec/job_builder.hpp"

namespace strata::detail::serve {

using responder_ref = const std::shared_ptr<responder>&;

// openai/chat_completions.cpp and openai/completions.cpp

/// Parses the body of a Chat Completions request. `body` must outlive the result.
parsed_request parse_chat_completion(const http_request& request, const field& body);
void post_chat_completion(const job_builder& builder, const http_request& request, responder_ref out);
void post_completion(const job_builder& builder, const http_request& request, responder_ref out);

// llama_cpp/completion.cpp and llama_cpp/tokenize.cpp

void post_llama_completion(const job_builder& builder, const http_request& request, responder_ref out);
void post_infill(const job_builder& builder, const http_request& request, responder_ref out);
void post_apply_template(const job_builder& builder, const http_request& request, responder_ref out);
void post_tokenize(const job_builder& builder, const http_request& request, responder_ref out);
void post_detokenize(const job_builder& builder, const http_request& request, responder_ref out);
void get_tokenizer_info(const job_builder& builder, const http_request& request, responder_ref out);

// anthropic/messages.cpp

void post_message(const job_builder& builder, const http_request& request, responder_ref out);
void post_count_tokens(const job_builder& builder, const http_request& request, responder_ref out);
http_response anthropic_error(const http_error& problem);

// openai/responses.cpp

/// The stored responses of the Responses API and their items, for all API keys. Later requests may refer to
/// them.
using response_store = std::shared_ptr<chat::reply_cache>;

void post_response(const job_builder& builder, const response_store& all, const http_request& request,
                   responder_ref out);
void post_input_tokens(const job_builder& builder, const response_store& all, const http_request& request,
                       responder_ref out);
/// Sends a stored response or, if the path ends in "/input_items", a page of its input.
void get_response(const response_store& all, const http_request& request, responder_ref out);
/// Deletes a stored response, or a conversation that requests named in `strata_conversation`, together with
/// everything that is cached for it.
void delete_by_id(const job_builder& builder, const response_store& all, const http_request& request,
                  responder_ref out);

}  // namespace strata::detail::serve
