#pragma once

// Decides which later requests may reuse the conversation that a request leaves in the caches, and how it can
// be deleted.

#include "strata/kv/owner.hpp"
#include "strata/serve/field.hpp"
#include "strata/serve/http/handler.hpp"

namespace strata::detail::serve {

/// Derives the owner from the request's API key, and from `cache_salt`, `store` and `strata_conversation` in
/// its body.
conversation_owner owner_in(const http_request& request, const field& body);

/// The label that marks the cache entries of the response or conversation `id`, so that they can be deleted.
/// It depends on the API key, so one client cannot delete another's.
std::uint64_t label_for(const std::string& key, std::string_view id);

}  // namespace strata::detail::serve
