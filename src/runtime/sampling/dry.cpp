#include "strata/runtime/sampling/dry.hpp"

#include <algorithm>
#include <cmath>

namespace strata::detail {
namespace {

using breaker_list = std::vector<std::vector<token_id>>;

/// The length of the longest breaker that `text` starts with, or 0.
std::size_t breaker_at(const breaker_list& breakers, std::span<const token_id> text) {
  std::size_t longest = 0;
  for (const std::vector<token_id>& breaker :
       std::ranges::equal_range(breakers, text.front(), {}, [](const auto& each) { return each.front(); }))
    if (breaker.size() <= text.size() && std::ranges::equal(breaker, text.first(breaker.size())))
      longest = std::max(longest, breaker.size());
  return longest;
}

std::size_t tokens_since_breaker(const breaker_list& breakers, std::span<const token_id> text) {
  for (std::size_t count = 1; count <= text.size(); ++count)
    if (const std::size_t length = breaker_at(breakers, text.last(count))) return count - length;
  return text.size();
}

}  // namespace

std::map<token_id, float> dry_penalties(const sampling_options& options, std::span<const token_id> before) {
  const auto text = before.last(std::min<std::size_t>(before.size(), options.dry_window));
  const auto allowed = static_cast<std::size_t>(options.dry_allowed_length);
  const std::size_t longest = tokens_since_breaker(options.dry_breakers, text);
  if (longest < allowed) return {};

  // The Z algorithm, on the text read backwards. `matched[shift]` is the length of the repeat that ends
  // `shift` tokens before the end, and [left, right) is the repeat that reaches furthest back so far.
  const auto back = text.rbegin();
  const auto token_at = [&](std::size_t shift) { return back[static_cast<std::ptrdiff_t>(shift)]; };
  std::vector<std::size_t> matched(longest);
  std::map<token_id, float> penalties;
  for (std::size_t shift = 1, left = 0, right = 0; shift < text.size(); ++shift) {
    std::size_t length = shift < right ? std::min(matched[shift - left], right - shift) : 0;
    while (length < longest && shift + length < text.size() && token_at(length) == token_at(shift + length))
      ++length;
    if (shift < longest) matched[shift] = length;
    if (shift + length > right) {
      left = shift;
      right = shift + length;
    }
    if (length < allowed) continue;
    // The penalty stays finite, so that a token remains even if all that a grammar allows are penalised.
    const double penalty =
        options.dry_multiplier * std::pow(double{options.dry_base}, static_cast<double>(length - allowed));
    float& greatest = penalties[token_at(shift - 1)];
    greatest = std::max(greatest, static_cast<float>(std::min(penalty, 1e30)));
  }
  std::erase_if(penalties,
                [&](const auto& entry) { return breaker_at(options.dry_breakers, {&entry.first, 1}) > 0; });
  return penalties;
}

}  // namespace strata::detail
