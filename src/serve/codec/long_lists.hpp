#pragma once

#include "strata/serve/field.hpp"
#include "strata/serve/http/handler.hpp"

namespace strata::detail::serve {

/// The lists in a reply that would take too much memory as JSON, and too long to write on the engine's
/// thread. Each is a placeholder in the reply, and its items are written as the client takes them.
class long_lists {
 public:
  /// It must own all that it uses.
  using item_maker = std::function<json(std::size_t index)>;

  /// What stands for a list of `count` items: a placeholder, or the list itself if it is short.
  json add(std::size_t count, item_maker item);

  /// JSON, or events that hold it, with the lists in place of their placeholders.
  lazy_text expand(std::string text) const;
  http_response expand(http_response response) const;

 private:
  struct list {
    std::size_t count;
    item_maker item;
  };

  std::string marker_;  ///< Starts each placeholder. No client can guess it.
  std::vector<list> lists_;
};

}  // namespace strata::detail::serve
