#pragma once

#include <algorithm>
#include <array>
#include <span>
#include <string_view>
#include <vector>

#include "strata/core/ids.hpp"

namespace strata::detail {

/// A direct-mapped cache of the tokens of recently encoded short words. Clients resend the whole conversation
/// with every turn, and a look-up costs a tenth as much as BPE merging.
class word_cache {
 public:
  /// Appends the tokens of `word` to `out`. On a miss it calls `merge()`, which must append them instead.
  void append_tokens(std::string_view word, std::vector<token_id>& out, const auto& merge) {
    if (word.size() > most_bytes) return merge();
    if (entries_.empty()) entries_.resize(capacity);
    entry& known = entries_[std::hash<std::string_view>{}(word) % capacity];
    if (std::string_view(known.bytes.data(), known.size) == word) {
      out.insert(out.end(), known.tokens.begin(), known.tokens.begin() + known.count);
      return;
    }
    const std::size_t before = out.size();
    merge();
    const std::span made = std::span(out).subspan(before);
    if (made.size() > known.tokens.size()) return;
    std::ranges::copy(word, known.bytes.begin());
    std::ranges::copy(made, known.tokens.begin());
    known.size = static_cast<std::uint8_t>(word.size());
    known.count = static_cast<std::uint8_t>(made.size());
  }

 private:
  static constexpr std::size_t capacity = std::size_t{1} << 17;
  static constexpr std::size_t most_bytes = 14;

  struct entry {
    std::array<token_id, 4> tokens;
    std::array<char, most_bytes> bytes;
    std::uint8_t size, count;
  };

  std::vector<entry> entries_;
};

}  // namespace strata::detail
