#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "strata/text/tokenizer.hpp"

namespace strata::detail {

/// A trie of the vocabulary, keyed by each token's bytes, for computing token masks. It holds only tokens
/// that can be text in a reply: stop tokens, padding and turn markers such as `<|im_start|>` are left out.
class token_trie {
 public:
  /// Nodes are stored in depth-first preorder, each before its children.
  struct node {
    std::uint32_t after = 0;  ///< The index of the first node after this node's subtree.
    token_id token = -1;      ///< The token whose bytes end at this node, or -1.
    std::uint32_t depth : 24 = 0;
    std::uint32_t byte : 8 = 0;
  };

  explicit token_trie(const tokenizer& source);

  const tokenizer& source() const { return source_; }
  std::span<const node> nodes() const { return nodes_; }
  std::size_t longest_token() const { return longest_; }

  /// Returns a token's bytes, or an empty view if the token is not in the trie or not in the vocabulary.
  std::string_view text_of(token_id token) const {
    return static_cast<std::size_t>(token) < is_text_.size() && is_text_[token] ? source_.piece(token) : "";
  }

 private:
  void choose_tokens();

  tokenizer source_;
  std::vector<bool> is_text_;
  std::vector<node> nodes_;
  std::size_t longest_ = 0;
};

}  // namespace strata::detail
