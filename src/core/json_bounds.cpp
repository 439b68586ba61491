#include "strata/core/json_bounds.hpp"

#include <vector>

namespace strata::detail {

json_limit json_bounds::first_exceeded(std::string_view text) const {
  std::vector<std::size_t> open;  // The number of keys seen so far in each open object or array.
  std::size_t seen = 0;
  bool quoted = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char next = text[at];
    if (next == '\\') ++at;
    if (next == '"') quoted = !quoted;
    if (quoted) continue;
    const bool opens = next == '{' || next == '[';
    if (opens) open.push_back(0);
    if (open.empty()) continue;
    if (open.size() > depth) return json_limit::depth;
    if ((opens || next == ',') && ++seen > values) return json_limit::values;
    if (next == ':' && ++open.back() > members) return json_limit::members;
    if (next == '}' || next == ']') open.pop_back();
  }
  return json_limit::none;
}

}  // namespace strata::detail
