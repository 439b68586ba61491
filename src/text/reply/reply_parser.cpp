#include "strata/text/reply_parser.hpp"

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "../unicode.hpp"
#include "call_scanner.hpp"
#include "harmony_reader.hpp"
#include "strata/core/fail.hpp"
#include "strata/text/detokenizer.hpp"

namespace strata::detail {
namespace {

using piece_list = std::vector<reply_piece>;

std::vector<std::string_view> checked_stop_strings(const std::vector<std::string>& given) {
  constexpr std::size_t max_count = 64;
  constexpr std::size_t max_bytes = 1024;
  if (given.size() > max_count) {
    fail<usage_error>("there are {} stop strings; give at most {}", given.size(), max_count);
  }
  std::vector<std::string_view> stops;
  for (const std::string& stop : given) {
    if (stop.size() > max_bytes || valid_prefix(stop) != stop.size()) {
      fail<usage_error>("a stop string is too long or not text; give at most {} bytes of UTF-8", max_bytes);
    }
    if (!stop.empty()) stops.emplace_back(stop);
  }
  return stops;
}

/// Parses the text between `<think>` and `</think>`. A tool call there is only the model planning, and is
/// reported as thinking. It becomes a real call only if the model ends its reply without closing the
/// thinking.
class thought_reader {
 public:
  /// Leading white space is dropped, unless `started` says that the thinking began in the prompt.
  /// `separator` is reported before the first text, if there is any.
  thought_reader(const call_rules& rules, bool started, std::string separator = {})
      : scanner_(rules), space_(std::move(separator)), started_(started) {}

  /// What sets a later thinking apart from this one and those before it.
  std::string separator() const { return started_ ? "\n\n" : space_; }

  void continue_from(std::string_view text) { scanner_.continue_from(text); }

  void push(std::string_view text, piece_list& out) {
    for (const char byte : text) {
      held_ += byte;
      scanner_.push(byte);
      sort_pieces();
      if (!prose_.empty() && scanner_.is_visible()) release(out);
    }
  }

  /// Reports all the held-back text as thinking.
  void release(piece_list& out) {
    prose_.clear();
    for (const char byte : std::exchange(held_, {})) {
      if (!is_white_space(byte)) {
        append(out, piece_kind::thinking, std::exchange(space_, {}) + byte);
        started_ = true;
      } else if (started_) {
        space_ += byte;
      }
    }
  }

  void finish_unclosed(piece_list& out) {
    scanner_.finish(true);
    sort_pieces();
    if (!calls_.empty()) held_ = prose_;
    release(out);
    out.insert(out.end(), calls_.begin(), calls_.end());
  }

 private:
  void sort_pieces() {
    for (reply_piece& piece : scanner_.take()) {
      if (piece.what == piece_kind::text) {
        prose_ += piece.text;
      } else if (piece.what == piece_kind::arguments) {
        append(calls_, piece.what, piece.text);
      } else {
        calls_.push_back(std::move(piece));
      }
    }
  }

  call_scanner scanner_;
  std::string held_;   ///< The raw text that has not been reported yet.
  std::string prose_;  ///< The part of `held_` that is known not to be a tool call.
  std::string space_;  ///< Held-back white space, which is dropped if the thinking ends here.
  bool started_;
  piece_list calls_;
};

}  // namespace

class reply_parser::reader {
 public:
  reader(const tokenizer& vocabulary, const reply_rules& rules)
      : characters_(vocabulary),
        vocabulary_size_(vocabulary.size()),
        rules_(rules),
        state_(rules.thinking),
        is_free_text_(!rules.answer && !rules.pattern),
        may_think_again_(rules.syntax == call_syntax::gemma && is_free_text_),
        thought_(std::make_unique<thought_reader>(rules_, rules.continues_thinking)),
        stops_(checked_stop_strings(rules.stop_strings)),
        max_repeats_(rules.max_repeats) {
    if (rules.syntax == call_syntax::harmony) {
      messages_.emplace(rules_, rules.thinking);
    } else if (is_thinking()) {
      thought_->continue_from(rules.continued_text);
    } else {
      answer_.continue_from(rules.continued_text);
    }
  }

  piece_list push(token_id token) {
    if (ended != early_end::none) return {};
    const bool was_thinking = is_thinking() || (messages_ && messages_->is_in_header());
    // The model's output layer may have more rows than the vocabulary has tokens.
    if (std::cmp_less(token, vocabulary_size_)) read(characters_.push(token));
    if (was_thinking || is_thinking()) ++thinking_tokens;
    repeats_ = token == std::exchange(last_token_, token) ? repeats_ + 1 : 1;
    if (repeats_ == max_repeats_ && ended == early_end::none) ended = early_end::repetition;
    return std::exchange(out_, {});
  }

  piece_list finish(bool whole) {
    read(characters_.finish());
    if (whole && !after_mention_.empty()) {
      // No other closing tag has come, so the one in backticks was real.
      state_ = thinking_state::closed;
      after_thinking_ = false;
      read(std::exchange(after_mention_, {}) + think_end_.release());
    }
    accept_mention();
    // The token limit may fall inside an opening of several tokens, such as Gemma's `<|channel>thought`.
    const auto is_cut_tag = [&](std::string_view held) {
      return !whole && held.find('>') != std::string_view::npos;
    };
    if (state_ == thinking_state::possible && !is_cut_tag(start_tag_)) start_answer();
    if (const std::string held = think_.release(); !is_cut_tag(held)) add_to_answer(held);
    if (is_thinking() && !messages_) {
      thought_->push(think_end_.release(), out_);
      whole ? thought_->finish_unclosed(out_) : thought_->release(out_);
    } else {
      messages_ ? messages_->finish(whole) : answer_.finish(whole);
      report_answer();
      append(out_, piece_kind::text, stops_.release());
    }
    return std::exchange(out_, {});
  }

  bool is_in_code() const { return answer_.is_in_code(); }
  bool is_thinking() const { return messages_ ? messages_->is_thinking() : state_ == thinking_state::open; }

  early_end ended = early_end::none;
  std::string stop_string;
  int thinking_tokens = 0;

 private:
  void read(std::string_view text) {
    for (const char byte : text) {
      if (messages_) {
        messages_->push(byte);
      } else if (state_ == thinking_state::possible) {
        read_start(byte);
      } else if (is_thinking()) {
        read_thinking(byte);
      } else if (std::exchange(may_mention_end_, false) && byte == '`') {
        state_ = thinking_state::open;
        after_mention_ = byte;
      } else if (!after_thinking_ || (byte != '\n' && byte != '\r')) {
        after_thinking_ = false;
        read_answer(byte);
      }
    }
    report_answer();
  }

  void read_start(char byte) {
    (start_tag_.empty() && is_white_space(byte) ? start_space_ : start_tag_) += byte;
    if (start_tag_ == rules_.markup.think) {
      state_ = thinking_state::open;
    } else if (!rules_.markup.think.starts_with(start_tag_)) {
      start_answer();
    }
  }

  void start_answer() {
    state_ = thinking_state::closed;
    for (const char byte : start_space_ + start_tag_) read_answer(byte);
  }

  void read_answer(char byte) {
    if (!may_think_again_) return answer_.push(byte);
    std::string passed;
    const std::string_view tag = think_.push(byte, passed);
    add_to_answer(passed);
    if (tag.empty() || !answer_.is_visible() || answer_.is_in_code()) return add_to_answer(tag);
    report_answer();
    if (ended != early_end::none) return;
    append(out_, piece_kind::text, stops_.release());
    thought_ = std::make_unique<thought_reader>(rules_, false, thought_->separator());
    state_ = thinking_state::open;
  }

  void add_to_answer(std::string_view text) {
    for (const char byte : text) answer_.push(byte);
  }

  void read_thinking(char byte) {
    std::string passed;
    after_thinking_ = !think_end_.push(byte, passed).empty();
    if (after_mention_.empty()) {
      thought_->push(passed, out_);
    } else {
      after_mention_ += passed;
    }
    for (const char each : passed) last_thought_ = {last_thought_[1], each};
    if (!after_thinking_) return;
    accept_mention();
    const auto [before, last] = last_thought_;
    may_mention_end_ = is_free_text_ && last == '`' && (is_white_space(before) || before == '(');
    thought_->release(out_);
    state_ = thinking_state::closed;
  }

  /// Reports the mentioned tag, and the text since, as thinking.
  void accept_mention() {
    if (!after_mention_.empty())
      thought_->push(std::string(rules_.markup.think_end) + std::exchange(after_mention_, {}), out_);
  }

  void report_answer() {
    for (reply_piece& piece : messages_ ? messages_->take() : answer_.take()) {
      if (ended == early_end::stop_string) return;
      if (piece.what == piece_kind::text) {
        report_text(piece.text);
      } else {
        append(out_, piece_kind::text, stops_.release());
        out_.push_back(std::move(piece));
      }
    }
  }

  void report_text(std::string_view text) {
    std::string passed;
    for (const char byte : text) {
      stop_string = stops_.push(byte, passed);
      if (stop_string.empty()) continue;
      ended = early_end::stop_string;
      break;
    }
    append(out_, piece_kind::text, passed);
  }

  detokenizer characters_;
  std::size_t vocabulary_size_;
  call_rules rules_;
  thinking_state state_;
  /// With `start_tag_`, the reply so far, held back while it may still become `<think>`.
  std::string start_space_;
  std::string start_tag_;
  marker_search think_end_{{rules_.markup.think_end}};
  bool is_free_text_;
  std::array<char, 2> last_thought_{' ', ' '};  ///< The thinking's last two bytes.
  /// The tag that has just closed the thinking follows an opening backtick. If a second backtick comes next,
  /// the model has probably only mentioned the tag.
  bool may_mention_end_ = false;
  /// The text from that second backtick on, held back until another closing tag shows that it is thinking.
  std::string after_mention_;
  /// Gemma may open its thinking again, even after text or with thinking off.
  bool may_think_again_;
  /// The line break sets the real tag apart from one that a sentence mentions.
  marker_search think_{{std::string(rules_.markup.think).append(rules_.markup.before_thought)}};
  std::unique_ptr<thought_reader> thought_;
  bool after_thinking_ = false;
  call_scanner answer_{rules_};
  /// In Harmony, this takes the place of `thought_` and `answer_`.
  std::optional<harmony_reader> messages_;
  marker_search stops_;
  piece_list out_;
  int max_repeats_;
  int repeats_ = 0;
  token_id last_token_ = -1;
};

reply_parser::reply_parser(const tokenizer& vocabulary, const reply_rules& rules)
    : reader_(std::make_unique<reader>(vocabulary, rules)) {}
reply_parser::reply_parser(reply_parser&&) noexcept = default;
reply_parser& reply_parser::operator=(reply_parser&&) noexcept = default;
reply_parser::~reply_parser() = default;

std::vector<reply_piece> reply_parser::push(token_id token) { return reader_->push(token); }
std::vector<reply_piece> reply_parser::finish(bool whole) { return reader_->finish(whole); }
early_end reply_parser::ended() const { return reader_->ended; }
const std::string& reply_parser::stop_string() const { return reader_->stop_string; }
bool reply_parser::is_in_code() const { return reader_->is_in_code(); }
bool reply_parser::is_thinking() const { return reader_->is_thinking(); }
int reply_parser::thinking_tokens() const { return reader_->thinking_tokens; }

}  // namespace strata::detail
