#pragma once

#include <functional>
#include <list>
#include <string>
#include <variant>

namespace strata::detail::serve {

/// Text for a client, parts of which are made only when the client is ready to take them.
class lazy_text {
 public:
  /// Gives the next piece each time that it is called, and an empty one at the end. It must not wait.
  using source = std::function<std::string()>;

  lazy_text() = default;
  lazy_text(std::string text) { append(std::move(text)); }

  void append(std::string text);
  void append(source later) { parts_.emplace_back(std::move(later)); }
  void splice(lazy_text more);

  bool empty() const { return parts_.empty(); }
  /// The bytes that are made and not yet taken.
  std::size_t ready_bytes() const { return ready_bytes_; }

  /// Removes the next piece, which may be empty.
  std::string take();

 private:
  std::list<std::variant<std::string, source>> parts_;  ///< No two strings are neighbours.
  std::size_t ready_bytes_ = 0;
};

}  // namespace strata::detail::serve
