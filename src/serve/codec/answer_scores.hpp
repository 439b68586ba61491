#pragma once

#include <deque>

#include "codec/reply.hpp"
#include "strata/text/detokenizer.hpp"

namespace strata::detail::serve {

/// Picks out the log probabilities of the tokens that spell a reply's answer. The reply parser holds text
/// back, and drops tags, tool calls and stop strings. So a token waits here until its text is reported.
class answer_scores {
 public:
  explicit answer_scores(const tokenizer& vocabulary)
      : characters_(vocabulary), vocabulary_size_(vocabulary.size()) {}

  /// Call it for each token outside the thinking.
  void push(token_choice score);
  /// Appends to `out` the waiting tokens that have a share in `text`, which is the next piece of the answer.
  /// Drops the tokens before them.
  void take(std::string_view text, std::vector<token_choice>& out);

 private:
  struct waiting_token {
    token_choice score;
    std::size_t start, end;  ///< Its range in `text_`, which is empty if it only begins a character.
  };

  detokenizer characters_;
  std::size_t vocabulary_size_;
  std::deque<waiting_token> waiting_;
  std::string text_;       ///< The text of all the tokens so far.
  std::size_t taken_ = 0;  ///< Where in `text_` the last piece of the answer ended.
};

}  // namespace strata::detail::serve
