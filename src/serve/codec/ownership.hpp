#pragma once

// Who may see what a request leaves behind, and for how long it stays.

#include "strata/kv/owner.hpp"
#include "strata/serve/field.hpp"
#include "strata/serve/http/handler.hpp"

namespace strata::detail::serve {

/// From the request's key, and its body's `cache_salt`, `store` and `strata_conversation`.
conversation_owner owner_in(const http_request& request, const field& body);

/// The label by which the holder of a key deletes a response or a conversation of this id.
std::uint64_t label_for(const std::string& key, std::string_view id);

}  // namespace strata::detail::serve
