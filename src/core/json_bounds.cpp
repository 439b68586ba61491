#include "strata/core/json_bounds.hpp"

#include <vector>

namespace strata::detail {

bool json_bounds::admit(std::string_view text) const {
  std::vector<std::size_t> open;  // The members so far of each object or list.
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
    if (open.size() > depth) return false;
    if ((opens || next == ',') && ++seen > values) return false;
    if (next == ':' && ++open.back() > members) return false;
    if (next == '}' || next == ']') open.pop_back();
  }
  return true;
}

}  // namespace strata::detail
