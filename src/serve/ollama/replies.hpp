#pragma once

// Encodes replies in Ollama's format. A stream has one JSON object on each line.

#include <ctime>

#include "codec/reply_codec.hpp"
#include "ollama/request.hpp"

namespace strata::detail::serve::ollama {

/// /api/chat puts a reply's text in a `message`, and /api/generate in `response`.
enum class reply_form { chat, generate };

/// If `prompt` is not empty, the response ends with a `context`: those tokens, and then the reply's.
std::unique_ptr<reply_codec> make_codec(reply_form form, const request_body& body,
                                        const tokenizer& vocabulary, std::vector<token_id> prompt = {});

/// The response to a request that only loads or unloads the model. `reason` is its `done_reason`.
http_response empty_reply(reply_form form, const std::string& model, std::string_view reason);

/// A time in RFC 3339's format.
std::string timestamp(std::time_t when);
/// Never less than 1, since clients divide by durations.
std::int64_t nanoseconds_in(double seconds);

}  // namespace strata::detail::serve::ollama
