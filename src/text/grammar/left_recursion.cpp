#include "left_recursion.hpp"

#include <algorithm>
#include <span>

namespace strata::detail {
namespace {

using rule_list = std::span<const rule>;

/// Finds the rules that have some property, where a rule has it if `needed[rule]` of its `parts` do.
std::vector<bool> propagate(const std::vector<rule_list>& parts, std::vector<std::size_t> needed) {
  std::vector<std::vector<rule>> users(parts.size());
  std::vector<rule> pending;
  for (rule each = 0; each < std::ssize(parts); ++each) {
    for (const rule part : parts[each]) users[part].push_back(each);
    if (needed[each] == 0) pending.push_back(each);
  }
  std::vector<bool> found(parts.size());
  while (!pending.empty()) {
    const rule part = pending.back();
    pending.pop_back();
    found[part] = true;
    for (const rule user : users[part]) {
      if (needed[user] == 0) continue;
      if (--needed[user] == 0) pending.push_back(user);
    }
  }
  return found;
}

}  // namespace

std::vector<rule> find_left_recursion(const grammar& g, rule end) {
  using enum grammar::kind;
  std::vector<rule_list> parts(end);
  std::vector<std::size_t> needed(end, 1);
  for (rule each = 0; each < end; ++each) {
    const grammar::expression& whole = g[each];
    if (whole.is == choice || whole.is == sequence || (whole.is == repeat && whole.max > 0))
      parts[each] = whole.parts;
    if (whole.is == sequence) needed[each] = whole.parts.size();
    if (whole.is == repeat && whole.min == 0) needed[each] = 0;
  }
  const std::vector<bool> may_be_empty = propagate(parts, needed);

  // Keep only the parts that a rule can begin with. A rule leads to no cycle if none of those does.
  for (rule each = 0; each < end; ++each) {
    rule_list& leading = parts[each];
    const auto solid = std::ranges::find_if(leading, [&](rule part) { return !may_be_empty[part]; });
    if (g[each].is == sequence && solid != leading.end()) leading = {leading.begin(), solid + 1};
    needed[each] = leading.size();
  }
  const std::vector<bool> is_safe = propagate(parts, needed);

  auto at = static_cast<rule>(std::find(is_safe.begin(), is_safe.end(), false) - is_safe.begin());
  if (at == end) return {};
  std::vector<rule> path;
  for (std::vector<bool> seen(end); !seen[at];) {
    seen[at] = true;
    path.push_back(at);
    at = *std::ranges::find_if(parts[at], [&](rule part) { return !is_safe[part]; });
  }
  return {std::ranges::find(path, at), path.end()};
}

}  // namespace strata::detail
