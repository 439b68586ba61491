#pragma once

// Tracks who wrote each byte of a prompt, so that text from a user cannot inject special tokens.

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <utility>

namespace strata::detail {

/// The source of a piece of a prompt, from the most trusted (`program`: the template or the caller) to the
/// least. It decides which special tokens the piece may be tokenized into.
enum class author : char { program, assistant, user };

/// A string that records the author of each byte, and keeps that record as a template slices and joins it.
class attributed_text {
 public:
  attributed_text() = default;
  explicit attributed_text(std::string bytes, author by = author::program) : bytes_(std::move(bytes)) {
    if (by != author::program) authors_.assign(bytes_.size(), static_cast<char>(by));
  }

  std::string_view view() const { return bytes_; }
  std::size_t size() const { return bytes_.size(); }
  bool empty() const { return bytes_.empty(); }

  /// Returns the least trusted author among the `count` bytes that start at `first`.
  author author_of(std::size_t first = 0, std::size_t count = std::string::npos) const {
    const std::string_view authors = known_authors(first, count);
    return authors.empty() ? author::program : author{*std::max_element(authors.begin(), authors.end())};
  }

  void append(std::string_view bytes, author by = author::program) {
    if (by != author::program) {
      authors_.resize(bytes_.size());
      authors_.append(bytes.size(), static_cast<char>(by));
    }
    bytes_ += bytes;
  }

  void append(const attributed_text& other, std::size_t first = 0, std::size_t count = std::string::npos) {
    if (const std::string_view authors = other.known_authors(first, count); !authors.empty()) {
      authors_.resize(bytes_.size());
      authors_ += authors;
    }
    bytes_.append(other.bytes_, first, count);
  }

  attributed_text substr(std::size_t first, std::size_t count = std::string::npos) const {
    attributed_text part;
    part.append(*this, first, count);
    return part;
  }

 private:
  std::string_view known_authors(std::size_t first, std::size_t count) const {
    return std::string_view(authors_).substr(std::min(first, authors_.size()), count);
  }

  std::string bytes_;
  std::string authors_;  ///< One `author` per byte. Bytes beyond its end belong to `author::program`.
};

}  // namespace strata::detail
