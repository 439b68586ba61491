#include "codec/long_lists.hpp"

#include <nlohmann/json.hpp>

#include "codec/reply.hpp"
#include "strata/core/sizes.hpp"

namespace strata::detail::serve {
namespace {

constexpr std::size_t longest_short_list = 64;
/// A long list is produced in pieces of about this size, between which the I/O thread serves other
/// connections.
constexpr std::size_t list_piece_bytes = 64 * kib;

}  // namespace

json long_lists::add(std::size_t count, item_maker item) {
  if (count <= longest_short_list) {
    json items = json::array();
    for (std::size_t index = 0; index < count; ++index) items.push_back(item(index));
    return items;
  }
  if (marker_.empty()) marker_ = new_id("list_");
  lists_.push_back({count, std::move(item)});
  return marker_ + std::to_string(lists_.size() - 1);
}

lazy_text long_lists::expand(std::string text) const {
  if (lists_.empty()) return text;
  const std::string opening = '"' + marker_;
  lazy_text result;
  std::size_t done = 0;
  for (std::size_t at = text.find(opening); at != std::string::npos; at = text.find(opening, done)) {
    result.append(text.substr(done, at - done) + '[');
    at += opening.size();
    done = text.find('"', at) + 1;
    result.append(
        [items = lists_.at(std::stoul(text.substr(at, done - at))), next = std::size_t{0}]() mutable {
          std::string piece;
          for (; next < items.count && piece.size() < list_piece_bytes; ++next)
            (piece += next == 0 ? "" : ",") += text_of(items.item(next));
          return piece;
        });
    result.append("]");
  }
  result.append(text.substr(done));
  return result;
}

http_response long_lists::expand(http_response response) const {
  if (!lists_.empty()) response.long_body = expand(std::exchange(response.body, {}));
  return response;
}

}  // namespace strata::detail::serve
