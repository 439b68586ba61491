#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

#include "vocabulary.hpp"

namespace strata::detail {

/// A vocabulary's merges: which two tokens make a third, and how early.
class merge_table {
 public:
  struct merge {
    token_id left = no_token;
    token_id right = no_token;
    token_id result = no_token;
    std::uint32_t rank = 0;
  };

  merge_table(const metadata& keys, const vocabulary& tokens);

  /// The result is `no_token` if the pair does not merge.
  const merge& find(token_id left, token_id right) const { return merges_[slot_of(left, right)]; }
  token_id token_of(char byte) const { return byte_tokens_[static_cast<unsigned char>(byte)]; }

 private:
  std::size_t slot_of(token_id left, token_id right) const;

  std::vector<merge> merges_;  ///< By pair, with linear probing.
  std::array<token_id, 256> byte_tokens_{};
};

/// Merges a word's bytes into tokens, lowest rank first and then leftmost, in O(n log n). It keeps its
/// working memory from word to word, so each thread needs its own.
class byte_pair_merger {
 public:
  explicit byte_pair_merger(const merge_table& merges) : merges_(merges) {}

  /// `word` must be shorter than 2 GiB.
  void append_tokens(std::string_view word, std::vector<token_id>& out);

 private:
  /// A link in the word. One that has merged into its left neighbour holds `no_token`.
  struct symbol {
    token_id token;
    std::int32_t previous;
    std::int32_t next;
  };

  const merge_table::merge* merge_at(std::int32_t left) const;
  void offer(std::int32_t left);
  void merge_best();

  const merge_table& merges_;
  std::vector<symbol> symbols_;
  std::vector<std::uint64_t> offers_;  ///< A heap of rank << 32 | position. Some are out of date.
};

}  // namespace strata::detail
