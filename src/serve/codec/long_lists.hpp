#pragma once

#include "strata/serve/field.hpp"
#include "strata/serve/http/handler.hpp"

namespace strata::detail::serve {

/// Holds back the lists in a response, such as log probabilities, that would take too much memory as JSON and
/// too long to serialize on the engine's thread. The JSON has a placeholder for each list, whose items are
/// serialized only as the client receives them.
class long_lists {
 public:
  /// Returns one item of a list. It is called later, on another thread, so it must own everything that it
  /// uses.
  using item_maker = std::function<json(std::size_t index)>;

  /// Returns the JSON to use for a list of `count` items: a placeholder, or the list itself if it is short.
  json add(std::size_t count, item_maker item);

  /// Replaces the placeholders in serialized JSON, or in server-sent events, with their lists.
  lazy_text expand(std::string text) const;
  http_response expand(http_response response) const;

 private:
  struct list {
    std::size_t count;
    item_maker item;
  };

  std::string marker_;  ///< The random prefix of each placeholder, so that no client's text can imitate one.
  std::vector<list> lists_;
};

}  // namespace strata::detail::serve
