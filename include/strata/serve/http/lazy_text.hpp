#pragma once

#include <functional>
#include <list>
#include <string>
#include <variant>

namespace strata::detail::serve {

/// Response text, parts of which are produced only when the client is ready to receive them. This bounds the
/// memory that a very large response takes.
class lazy_text {
 public:
  /// Returns the next piece each time that it is called, and an empty string at the end. It must not block.
  using source = std::function<std::string()>;

  lazy_text() = default;
  lazy_text(std::string text) { append(std::move(text)); }

  void append(std::string text);
  void append(source later) { parts_.emplace_back(std::move(later)); }
  void splice(lazy_text more);

  bool empty() const { return parts_.empty(); }
  /// The size of the text that has been produced but not yet taken.
  std::size_t ready_bytes() const { return ready_bytes_; }

  /// Removes and returns the next piece, which may be empty.
  std::string take();

 private:
  std::list<std::variant<std::string, source>> parts_;  ///< Adjacent strings are always merged.
  std::size_t ready_bytes_ = 0;
};

}  // namespace strata::detail::serve
