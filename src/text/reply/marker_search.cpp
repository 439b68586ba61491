#include "marker_search.hpp"

#include <algorithm>
#include <utility>

namespace strata::detail {

std::size_t marker_search::marker::after(std::size_t length, char byte) const {
  while (length > 0 && text[length] != byte) length = borders[length];
  return text[length] == byte ? length + 1 : 0;
}

marker_search::marker_search(const std::vector<std::string_view>& markers) {
  for (const std::string_view text : markers) {
    marker made{std::string(text), std::vector<std::size_t>(text.size())};
    for (std::size_t length = 2; length < text.size(); ++length) {
      made.borders[length] = made.after(made.borders[length - 1], text[length - 1]);
    }
    markers_.push_back(std::move(made));
  }
}

std::string_view marker_search::push(char byte, std::string& passed) {
  held_ += byte;
  std::string_view found;
  std::size_t longest = 0;
  for (marker& each : markers_) {
    each.matched = each.after(each.matched, byte);
    longest = std::max(longest, each.matched);
    if (each.matched == each.text.size() && each.matched > found.size()) found = each.text;
  }
  const std::size_t settled = held_.size() - (found.empty() ? longest : found.size());
  passed.append(held_, 0, settled);
  held_.erase(0, settled);
  if (!found.empty()) release();
  return found;
}

std::string marker_search::release() {
  for (marker& each : markers_) each.matched = 0;
  return std::exchange(held_, {});
}

}  // namespace strata::detail
