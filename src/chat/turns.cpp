#include "turns.hpp"

#include <algorithm>
#include <optional>

#include "strata/chat/prompt.hpp"

namespace strata::detail::chat {
namespace {

/// The special tokens that mark turns. Most templates close each turn with a stop token.
class turn_marks {
 public:
  explicit turn_marks(const tokenizer& vocabulary) : vocabulary_(vocabulary) {}

  bool opens_turn(token_id token) const {
    return has_no_closers_ && (token == user_ || token == assistant_ || token == observation_);
  }
  bool closes_turn(token_id token) const {
    return !opens_turn(token) &&
           (vocabulary_.ends_reply(token) || token == message_end_ || closes_result(token));
  }
  bool closes_result(token_id token) const { return token == result_end_; }
  bool starts_speaker(token_id token) const { return token == speaker_; }

 private:
  std::optional<token_id> special(std::string_view spelling) const {
    const std::vector<token_id> tokens = vocabulary_.encode(spelling);
    return tokens.size() == 1 ? std::optional(tokens.front()) : std::nullopt;
  }

  const tokenizer& vocabulary_;
  // GLM's turns have only an opening token, so its replies stop at the one of the user's turn.
  std::optional<token_id> user_ = special("<|user|>"), assistant_ = special("<|assistant|>"),
                          observation_ = special("<|observation|>");
  bool has_no_closers_ = user_ && vocabulary_.ends_reply(*user_);
  std::optional<token_id> message_end_ = special("<|end|>");  // Harmony's.
  std::optional<token_id> result_end_ = special("<tool_response|>"),
                          speaker_ = special("<|turn>");  // Gemma's.
};

}  // namespace

std::vector<prompt_turn> split_turns(std::span<const token_id> tokens, const tokenizer& vocabulary) {
  const turn_marks marks(vocabulary);
  std::vector<prompt_turn> turns;
  std::size_t start = 0;
  for (std::size_t at = 0; at < tokens.size(); ++at) {
    const std::size_t closers = marks.closes_turn(tokens[at]) ? 1 : 0;
    if (closers == 0 && (at == start || !marks.opens_turn(tokens[at]))) continue;
    turns.push_back({tokens.subspan(start, at - start), tokens.subspan(at, closers)});
    start = at + closers;
  }
  turns.push_back({tokens.subspan(start), {}});
  return turns;
}

std::vector<int> turn_ends(std::span<const token_id> tokens, const tokenizer& vocabulary) {
  std::vector<int> ends;
  int end = 0;
  for (const auto& [body, closer] : split_turns(tokens, vocabulary))
    ends.push_back(end += static_cast<int>(body.size() + closer.size()));
  ends.pop_back();
  return ends;
}

std::vector<std::size_t> gather_replies(std::vector<prompt_turn>& turns, std::span<const token_id> heading,
                                        const reply_markup& markup, const tokenizer& vocabulary) {
  const turn_marks marks(vocabulary);
  const std::vector<token_id> think = vocabulary.encode(markup.think);
  std::vector<prompt_turn> joined;
  std::vector<std::size_t> replies;
  for (std::size_t at = 0; at + 1 < turns.size(); ++at) {
    prompt_turn turn = turns[at];
    const bool has_heading =
        turn.body.size() >= heading.size() && std::ranges::equal(turn.body.first(heading.size()), heading);
    const bool follows_result = at > 0 && !turns[at - 1].closer.empty() &&
                                marks.closes_result(turns[at - 1].closer.front()) && !turn.body.empty() &&
                                !marks.starts_speaker(turn.body.front());
    if (has_heading && !markup.answer.empty() && at + 2 < turns.size() &&
        !std::ranges::search(turn.body, think).empty()) {
      const prompt_turn& next = turns[++at];
      turn = {{turn.body.data(), next.body.data() + next.body.size()}, next.closer};
    }
    if (has_heading || follows_result) replies.push_back(joined.size());
    joined.push_back(turn);
  }
  joined.push_back(turns.back());
  turns = std::move(joined);
  return replies;
}

}  // namespace strata::detail::chat
