#include "codec/answer_scores.hpp"

#include <utility>

namespace strata::detail::serve {

void answer_scores::push(token_choice score) {
  const std::size_t start = text_.size();
  // The model's output layer may have more rows than the vocabulary has tokens.
  if (std::cmp_less(score.chosen.token, vocabulary_size_)) text_ += characters_.push(score.chosen.token);
  waiting_.push_back({std::move(score), start, text_.size()});
}

void answer_scores::take(std::string_view text, std::vector<token_choice>& out) {
  // The text follows the last piece, perhaps after white space. Otherwise it follows markup, and is recent.
  const std::string_view rest = std::string_view(text_).substr(taken_);
  const std::size_t first = rest.find(text);
  const std::size_t at = first <= rest.find_first_not_of(" \t\r\n") ? first : rest.rfind(text);
  // Text that the parser made up, as for an unreadable call, stands for all the waiting tokens.
  const bool is_made_up = at == std::string_view::npos;
  const std::size_t start = is_made_up ? taken_ : taken_ + at;
  taken_ = is_made_up ? text_.size() : start + text.size();
  for (; !waiting_.empty() && (is_made_up || waiting_.front().start < taken_); waiting_.pop_front())
    if (waiting_token& next = waiting_.front(); next.start >= start || next.end > start)
      out.push_back(std::move(next.score));
}

}  // namespace strata::detail::serve
