#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string_view>

namespace strata::detail {

/// Returns the same value as `ordered_json::parse`, but in O(n log n) time. That function is quadratic,
/// because it compares each key of an object with all the earlier ones. If `text` is not JSON, the result
/// `is_discarded()`.
nlohmann::ordered_json parse_ordered_json(std::string_view text);

}  // namespace strata::detail
