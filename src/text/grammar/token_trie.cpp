#include "token_trie.hpp"

#include <algorithm>
#include <utility>

#include "../reply/tags.hpp"
#include "../text_encoder.hpp"

namespace strata::detail {

token_trie::token_trie(const tokenizer& source) : source_(source) {
  choose_tokens();
  std::vector<std::pair<std::string_view, token_id>> sorted;
  for (token_id token = 0; token < std::ssize(is_text_); ++token) {
    if (is_text_[token]) sorted.emplace_back(source.piece(token), token);
  }
  std::sort(sorted.begin(), sorted.end());

  std::vector<std::size_t> path;  // The trie nodes along the previous token's bytes.
  const auto climb_to = [&](std::size_t depth) {
    for (; path.size() > depth; path.pop_back()) nodes_[path.back()].after = nodes_.size();
  };
  for (const auto& [text, token] : sorted) {
    // A token's last byte always gets a new node, in case two tokens have the same bytes.
    std::size_t shared = 0;
    while (shared < std::min(path.size(), text.size() - 1) &&
           nodes_[path[shared]].byte == static_cast<unsigned char>(text[shared])) {
      ++shared;
    }
    climb_to(shared);
    for (const char byte : text.substr(shared)) {
      nodes_.push_back(
          {.depth = static_cast<std::uint32_t>(path.size()), .byte = static_cast<unsigned char>(byte)});
      path.push_back(nodes_.size() - 1);
    }
    nodes_.back().token = token;
    longest_ = std::max(longest_, text.size());
  }
  climb_to(0);
}

void token_trie::choose_tokens() {
  constexpr std::size_t max_token_bytes = 1 << 16;
  const vocabulary& tokens = source_.encoder_->tokens();
  is_text_.resize(tokens.size());
  for (token_id token = 0; tokens.contains(token); ++token) {
    is_text_[token] = tokens.is_ordinary(token) && tokens.piece(token).size() <= max_token_bytes;
  }
  for (const special_token& special : tokens.specials()) {
    // The thinking and tool-call tags must stay allowed, even though some GGUFs mark them as control tokens.
    is_text_[special.id] =
        special.open_to != author::program || std::ranges::count(tags::within_replies, special.spelling) > 0;
  }
  for (const token_id token : tokens.stop_tokens()) is_text_[token] = false;
  for (const token_id token : source_.encoder_->fill_in().end_tokens()) is_text_[token] = false;
}

}  // namespace strata::detail
