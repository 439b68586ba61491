#pragma once

// The list that GET /v1/responses/ID/input_items returns.

#include "strata/serve/field.hpp"
#include "strata/serve/http/handler.hpp"

namespace strata::detail::serve {

/// Expands the shorthand that a request may use for an item, such as a string for a message's content, to the
/// full form of the API. An item without an id gets `id`.
json full_item(json item, const std::string& id);

/// The page of `items`, which are oldest first, that the query's `after`, `limit` and `order` select.
json page_of_items(std::vector<json> items, const http_request& request);

}  // namespace strata::detail::serve
