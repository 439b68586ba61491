#pragma once

// Ollama's API. `openapi.json` here describes the routes.

#include "strata/serve/http/handler.hpp"

namespace strata::detail::serve {

struct server_parts;
class embedder;

namespace ollama {

/// One model's /api/chat, /api/generate, /api/embed and /api/embeddings.
route_table inference_routes(const server_parts& parts, const embedder& vectors);

/// The routes that concern all the models: /api/tags, /api/show, /api/ps and /api/version, and refusals of
/// those that would download or change a model.
route_table listing_routes(const server_parts& usual);

/// An error response of the form {"error": MESSAGE}.
http_response error_response(const http_error& problem);

}  // namespace ollama
}  // namespace strata::detail::serve
