#pragma once

// The merge step of byte-pair encoding (BPE), which turns one word's bytes into tokens.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "vocabulary.hpp"

namespace strata::detail {

/// A vocabulary's BPE merge rules: which two tokens merge into a third, and with what rank (lower ranks merge
/// first). Rules are indexed by the resulting token, so loading them needs no look-up of the two halves.
class merge_table {
 public:
  struct merge {
    token_id result = no_token;  ///< `no_token` if the pair does not merge.
    std::int32_t rank = 0;
  };

  /// `tokens` must outlive the table.
  merge_table(const metadata& keys, const vocabulary& tokens);

  /// Looks up the merge of two adjacent tokens: the first `seam` bytes of `bytes`, and the remaining bytes.
  merge find(std::string_view bytes, std::size_t seam) const;
  /// The token that BPE starts from at the front of `bytes`: that of a character or of a byte, or `no_token`.
  token_id first_unit(std::string_view bytes) const;
  std::size_t length_of(token_id token) const { return tokens_.piece(token).size(); }

 private:
  static constexpr std::int32_t no_rank = -1;

  struct rule {
    std::uint32_t seam = 0;
    std::int32_t sibling = no_rank;  ///< The rank of the next rule that produces the same token.
  };

  std::int32_t rank_of(token_id result, std::size_t seam) const;

  const vocabulary& tokens_;
  std::vector<rule> rules_;               ///< Indexed by rank.
  std::vector<std::int32_t> first_rule_;  ///< For each token, the head of the list of rules that produce it.
};

/// Merges a word's bytes into tokens, lowest rank first and leftmost among equals, in O(n log n). Merging
/// needs about 40 bytes of memory per input byte, so a long word is merged in a sliding window, with the same
/// result. The merger reuses its buffers from word to word, so each thread needs its own.
class byte_pair_merger {
 public:
  explicit byte_pair_merger(const merge_table& merges) : merges_(merges) {}

  /// `word` must be shorter than 2 GiB.
  void append_tokens(std::string_view word, std::vector<token_id>& out);

 private:
  /// A node in the doubly linked list of the word's current tokens, stored at the index of its first byte.
  struct symbol {
    token_id token;
    std::int32_t previous;
    std::int32_t next;
    merge_table::merge with_next;
  };

  static constexpr std::size_t first_window = 4096;

  void merge_in_windows(std::vector<token_id>& out);
  void merge(std::string_view bytes, std::vector<token_id>& out);
  void offer(std::int32_t left);
  void merge_best();

  const merge_table& merges_;
  std::string word_;        ///< The current word, without any bytes that have no token.
  std::string_view bytes_;  ///< The part of `word_` that is being merged.
  std::vector<symbol> symbols_;
  /// Min-heap of candidate merges, as rank << 32 | position. Some are stale.
  std::vector<std::uint64_t> offers_;
};

}  // namespace strata::detail
