#include "strata/text/reply_constraint.hpp"

#include <algorithm>
#include <array>
#include <limits>
#include <utility>

#include "../grammar/grammar_constraint.hpp"
#include "../grammar/token_trie.hpp"
#include "../unicode.hpp"
#include "reply_grammar.hpp"
#include "strata/text/reply_parser.hpp"
#include "tags.hpp"

namespace strata::detail {
namespace {

/// Detects a generation loop: the last `window` bytes repeat with a period of at most `max_period` bytes.
class loop_detector {
 public:
  void push(char byte) {
    for (std::size_t period = 1; period <= std::min(seen_, max_period); ++period) {
      std::size_t& run = runs_[period - 1];
      run = recent_[(seen_ - period) % max_period] == byte ? run + 1 : 0;
      found_ = found_ || run + period >= window;
    }
    recent_[seen_++ % max_period] = byte;
  }

  bool found() const { return found_; }

 private:
  static constexpr std::size_t window = 2048;
  static constexpr std::size_t max_period = 256;

  std::array<char, max_period> recent_{};
  /// For each period p, the number of consecutive latest bytes that equal the byte p before them.
  std::array<std::size_t, max_period> runs_{};
  std::size_t seen_ = 0;
  bool found_ = false;
};

int budget_of(const reply_rules& rules) {
  const int budget = rules.thinking_budget.value_or(std::numeric_limits<int>::max());
  return rules.max_tokens ? capped_thinking_budget(budget, *rules.max_tokens) : budget;
}

/// Returns a parser that tells thinking, code and calls apart just as the request's own parser does, but
/// never ends the reply early.
reply_parser parser_for(const tokenizer& vocabulary, reply_rules rules) {
  rules.stop_strings.clear();
  rules.max_repeats = 0;
  return {vocabulary, rules};
}

/// Suspends the grammar constraint `inner` while the reply is inside Markdown code. The grammar would
/// otherwise treat a quoted tool call as a real one, and force the reply to end after it.
class quoting_constraint final : public token_constraint {
 public:
  quoting_constraint(const tokenizer& vocabulary, const reply_rules& rules,
                     std::shared_ptr<token_constraint> inner)
      : reply_(parser_for(vocabulary, rules)), inner_(std::move(inner)) {}

  bool allows(token_id token) override { return inner_->allows(token); }
  void restrict(std::span<std::uint8_t> allowed) override { inner_->restrict(allowed); }

  void accept(token_id token) override {
    const bool was_in_code = reply_.is_in_code();
    reply_.push(token);
    if (!was_in_code || !reply_.is_in_code()) inner_->accept(token);
  }

 private:
  reply_parser reply_;
  /// Not advanced inside code, so it stays in its free-text state.
  std::shared_ptr<token_constraint> inner_;
};

/// Closes the thinking when it exceeds its budget or falls into a loop. All other decisions are
/// delegated to `inner`, which may be null.
class thinking_constraint final : public token_constraint {
 public:
  thinking_constraint(const tokenizer& vocabulary, const reply_rules& rules,
                      std::shared_ptr<token_constraint> inner)
      : vocabulary_(vocabulary),
        reply_(parser_for(vocabulary, rules)),
        markup_(markup_of(rules.syntax)),
        may_call_(!rules.tools.empty() && rules.calls != call_policy::none),
        inner_(std::move(inner)),
        budget_(budget_of(rules)),
        recovers_(rules.recovers_from_loops) {
    close_if_due();
  }

  std::optional<token_id> forced() override {
    return closed_ < closing_.size() ? std::optional(closing_[closed_]) : std::nullopt;
  }

  bool allows(token_id token) override { return !inner_ || inner_->allows(token); }

  void restrict(std::span<std::uint8_t> allowed) override {
    if (inner_) inner_->restrict(allowed);
  }

  void accept(token_id token) override {
    if (inner_) inner_->accept(token);
    if (static_cast<std::size_t>(token) >= vocabulary_.size()) return;
    reply_.push(token);
    if (closed_ < closing_.size()) {
      ++closed_;
    } else if (reply_.is_thinking()) {
      track_thinking(vocabulary_.piece(token));
    }
  }

 private:
  static constexpr std::size_t longest_character = 4;

  void track_thinking(std::string_view bytes) {
    for (const char byte : bytes) loops_.push(byte);
    tail_ += bytes;
    tail_.erase(0, tail_.size() - std::min(tail_.size(), longest_character));
    close_if_due();
  }

  void close_if_due() {
    if (!reply_.is_thinking() || (reply_.thinking_tokens() < budget_ && !(recovers_ && loops_.found())))
      return;
    const bool inside_character = !tail_.empty() && !last_character(tail_).valid();
    if (inside_character && ++delay_ < longest_character) return;
    std::string text(tail_.ends_with('\n') ? "" : markup_.after_thought);
    text.append(markup_.think_end).append(markup_.before_answer);
    // Where the answer has a header, force that too, or the model could start thinking again. A model that
    // may call a tool must be left the choice of channel, but is left it only once.
    if (!markup_.answer.empty()) text += std::exchange(may_call_, false) ? tags::channel : markup_.answer;
    closing_ = vocabulary_.encode(text);
    closed_ = 0;
  }

  tokenizer vocabulary_;
  reply_parser reply_;
  const reply_markup& markup_;
  bool may_call_;
  std::shared_ptr<token_constraint> inner_;
  int budget_;
  bool recovers_;
  loop_detector loops_;
  std::string tail_;       ///< The last few bytes of the thinking.
  std::size_t delay_ = 0;  ///< Extra tokens allowed so far to complete a UTF-8 character before closing.
  std::vector<token_id> closing_;
  std::size_t closed_ = 0;  ///< How many of the forced tokens in `closing_` have been generated.
};

}  // namespace

int capped_thinking_budget(int budget, int max_tokens) {
  const int for_answer = std::min(std::max(512, max_tokens / 4), max_tokens - max_tokens / 2);
  return std::max(0, std::min(budget, max_tokens - for_answer));
}

constraint_factory::constraint_factory(const tokenizer& vocabulary)
    : tokens_(std::make_shared<token_trie>(vocabulary)) {}

std::shared_ptr<token_constraint> constraint_factory::make(const reply_rules& rules) const {
  std::shared_ptr<token_constraint> constraint;
  if (auto language = reply_grammar(rules))
    constraint = make_grammar_constraint(std::move(*language), tokens_);
  if (constraint && rules.calls == call_policy::automatic && !rules.answer && !rules.pattern)
    constraint = std::make_shared<quoting_constraint>(tokens_->source(), rules, std::move(constraint));
  const bool is_limited = rules.thinking_budget || rules.max_tokens || rules.recovers_from_loops;
  if (rules.thinking == thinking_state::closed || !is_limited) return constraint;
  return std::make_shared<thinking_constraint>(tokens_->source(), rules, std::move(constraint));
}

}  // namespace strata::detail
