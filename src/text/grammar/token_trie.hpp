#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "strata/text/tokenizer.hpp"

namespace strata::detail {

/// The tokens that can be text in a reply, by their bytes. Stop tokens, padding and the markup of turns are
/// left out.
class token_trie {
 public:
  /// Nodes lie in the order of a walk, each before its children.
  struct node {
    std::uint32_t after = 0;  ///< The next node that is not beneath this one.
    token_id token = -1;      ///< The one that ends here, if any.
    std::uint32_t depth : 24 = 0;
    std::uint32_t byte : 8 = 0;
  };

  explicit token_trie(const tokenizer& source);

  const tokenizer& source() const { return source_; }
  std::span<const node> nodes() const { return nodes_; }
  std::size_t longest_token() const { return longest_; }

  /// Empty for a token that is left out, or is not in the vocabulary.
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
