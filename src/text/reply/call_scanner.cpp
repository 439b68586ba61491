#include "call_scanner.hpp"

#include <algorithm>
#include <array>

namespace strata::detail {

namespace {

constexpr std::size_t longest_character = 4;

/// Whether `name` could be a tool's, as prose or `f(a=1)` could not.
bool is_name(std::string_view name) {
  return !name.empty() && name.find_first_of(" \t\r\n(){}<>\"'`=") == std::string_view::npos;
}

std::string text_in(const std::vector<reply_piece>& pieces) {
  std::string text;
  for (const reply_piece& piece : pieces)
    if (piece.what == piece_kind::text) text += piece.text;
  return text;
}

}  // namespace

std::vector<std::string_view> call_scanner::tags_for(const reply_markup& markup) {
  std::vector all{tags::call, tags::call_list, tags::python, tags::function, tags::call_end};
  for (const std::string_view own : {markup.call, markup.call_end})
    if (!own.empty() && std::ranges::count(all, own) == 0) all.push_back(own);
  return all;
}

void call_scanner::continue_from(std::string_view text) {
  if (!follows_markdown_) return;
  for (const char byte : text) code_.push(byte);
}

bool call_scanner::is_in_code() const {
  const markdown_code::place place = code_.place_of_tag();
  return place == markdown_code::place::quoted || place == markdown_code::place::after_backticks;
}

void call_scanner::push(char byte) {
  if (rules_.tools.empty()) {
    if (follows_markdown_) code_.push(byte);
    append(pieces_, piece_kind::text, {&byte, 1});
  } else if (lookahead_) {
    look_ahead(byte);
  } else if (trial_) {
    try_byte(byte);
  } else if (reader_) {
    read_call(byte);
  } else if (!opening_.empty()) {
    read_after_opener(byte);
  } else {
    read_text(byte);
  }
}

void call_scanner::finish(bool whole) {
  while (lookahead_ || trial_) {
    if (trial_) {
      trial_->calls->finish(whole);
      end_trial(text_in(trial_->calls->take()), "");
      continue;
    }
    lookahead_->code.push('\n');
    // A truncated reply may have been about to close its code span, so treat the call as quoted.
    end_lookahead(!whole || lookahead_->code.end_of_span() == markdown_code::span_end::closed);
  }
  const std::string rest = reader_ ? reader_->finish(whole) : tags_.release();
  const bool is_cut_closer = after_call_ && opening_.empty() &&
                             (tags::call_end.starts_with(rest) || rules_.markup.call_end.starts_with(rest));
  // The token limit may fall between a call's opening tag and the end of its name.
  const bool is_cut_opener =
      !whole && !opening_.empty() && reach_ == reach::any_name &&
      (rest.find(' ') == std::string::npos || rest.starts_with('{') || rest.starts_with('['));
  if (!is_cut_closer && !is_cut_opener) add_text(opening_ + rest);
  if (!after_call_) append(pieces_, piece_kind::text, space_);
}

void call_scanner::read_text(char byte) {
  if ((byte == '{' || byte == '[') && may_start_bare_json()) {
    const bool is_own_syntax = rules_.syntax == call_syntax::bare_json && byte == '{' && !has_text_;
    if (follows_markdown_ && !is_own_syntax && !tried_)
      return start_trial(doubt::untagged, reach::lenient_tools, {&byte, 1});
    reach_ = is_own_syntax ? reach::known_tools : reach::lenient_tools;
    reader_ = make_json_call_reader(*this, false);
    read_call(byte);
    return;
  }
  std::string passed;
  const std::string_view tag = tags_.push(byte, passed);
  add_text(passed);
  if (!tag.empty()) read_tag(tag);
}

bool call_scanner::may_start_bare_json() const {
  if (!at_line_start_ || after_quoted_opener_ || is_in_code() || !tags_.holds_nothing()) return false;
  if (rules_.answer_is_json) return rules_.syntax == call_syntax::bare_json && !has_text_;
  return rules_.syntax != call_syntax::tagged_parameters;
}

/// GLM and Gemma write a call straight after their last sentence, with no white space.
bool call_scanner::is_mid_sentence() const {
  static constexpr auto stops = std::to_array<std::string_view>({".", "!", "?", ":", "。", "！", "？", "："});
  const auto ends_text = [&](std::string_view stop) { return last_text_.ends_with(stop); };
  return follows_markdown_ && !at_line_start_ && !(space_.empty() && std::ranges::any_of(stops, ends_text));
}

void call_scanner::read_tag(std::string_view tag) {
  const bool closes = tag == tags::call_end || tag == rules_.markup.call_end;
  if (closes && after_call_) return;
  if (closes || (rules_.answer_is_json && has_text_)) return add_text(tag);
  const reach names = tag == rules_.markup.call ? reach::any_name : reach::lenient_tools;
  if (tried_) return open_call(tag, std::max(names, *tried_));
  const markdown_code::place place = code_.place_of_tag();
  if (place == markdown_code::place::quoted && may_trail_quote())
    return start_trial(doubt::after_quote, reach::lenient_tools, tag);
  // The grammar is not enforced in text that may be Markdown code. So if any tool is strict, a tag there is
  // always treated as text.
  if (place == markdown_code::place::quoted || (rules_.has_strict_tool && is_in_code()) ||
      (after_quoted_opener_ && tag == tags::function)) {
    code_.quote_tag();
    add_text(tag);
    after_quoted_opener_ = tag != tags::function;
  } else if (place != markdown_code::place::prose) {
    lookahead_ = std::make_unique<lookahead>(lookahead{{}, code_, make_inner_scanner()});
    lookahead_->code.quote_tag();
    for (const char byte : tag) look_ahead(byte);
  } else if (is_mid_sentence()) {
    start_trial(doubt::mid_sentence, reach::known_tools, tag);
  } else {
    open_call(tag, names);
  }
}

/// GLM and Gemma leave no blank line between their text and a call, even if the text ends in a quotation.
bool call_scanner::may_trail_quote() const {
  return (rules_.syntax == call_syntax::key_value || rules_.syntax == call_syntax::gemma) && at_line_start_ &&
         code_.tag_trails_quote();
}

void call_scanner::open_call(std::string_view tag, reach names) {
  reach_ = names;
  if (tag == tags::function) {
    reader_ = make_tagged_call_reader(*this, false);
    for (const char byte : tag) read_call(byte);
  } else {
    opening_ = tag;
  }
}

/// Returns a scanner that takes every call for a real one.
std::unique_ptr<call_scanner> call_scanner::make_inner_scanner() const {
  auto inner = std::make_unique<call_scanner>(rules_);
  inner->follows_markdown_ = false;
  return inner;
}

void call_scanner::start_trial(doubt why, reach names, std::string_view text) {
  trial_ = std::make_unique<trial>(trial{why, {}, make_inner_scanner()});
  trial_->calls->tried_ = names;
  for (const char byte : text) push(byte);
}

void call_scanner::try_byte(char byte) {
  call_scanner& calls = *trial_->calls;
  trial_->held += byte;
  calls.push(byte);
  const std::string text = text_in(calls.take());
  const std::string_view opening = calls.reader_ ? std::string_view() : calls.opening_;
  // An opening tag after untagged JSON starts a call that is not in doubt.
  if (text.empty() && (trial_->why != doubt::untagged || opening.empty())) return;
  end_trial(text + calls.space_, std::string(opening) + calls.tags_.release());
}

/// The held bytes end with `text`, which is no part of a call, and then with `tag`, which may start another.
void call_scanner::end_trial(std::string_view text, std::string_view tag) {
  const std::unique_ptr<trial> ended = std::move(trial_);
  const std::string_view held = ended->held;
  const std::string_view calls = held.substr(0, held.size() - text.size() - tag.size());
  // The calls of a failed trial are not scanned again, or a long run of them would take quadratic time.
  std::size_t done = held.size() - tag.size();
  if (ended->calls->has_calls_ && passes(ended->why, calls, text.empty())) {
    tried_ = ended->calls->tried_;
    for (const char byte : calls) push(byte);
    tried_.reset();
    done = calls.size();
  } else {
    add_text(held.substr(0, done));
  }
  for (const char byte : held.substr(done)) push(byte);
}

/// `calls` includes the white space after them. `is_last` means that no text follows.
bool call_scanner::passes(doubt why, std::string_view calls, bool is_last) const {
  const std::string_view markup = trimmed(calls);
  if (why == doubt::after_quote) return is_last;
  if (why == doubt::mid_sentence) return is_last || calls.find('\n', markup.size()) != std::string_view::npos;
  return markup.ends_with(rules_.markup.call_end) || (is_last && (!has_text_ || after_call_));
}

void call_scanner::look_ahead(char byte) {
  auto& [held, code, calls] = *lookahead_;
  held += byte;
  calls->push(byte);
  code.push(calls->reader_ ? 'x' : byte);  // Hide a call's contents from the Markdown tracker.
  if (code.end_of_span() != markdown_code::span_end::not_yet)
    end_lookahead(code.end_of_span() == markdown_code::span_end::closed);
}

void call_scanner::end_lookahead(bool is_quoted) {
  const std::string held = std::move(lookahead_->held);
  lookahead_.reset();
  is_quoted ? code_.quote_tag() : code_.drop_span();
  for (const char byte : held) push(byte);
}

void call_scanner::read_after_opener(char byte) {
  if (is_white_space(byte)) {
    opening_ += byte;
    return;
  }
  const bool may_be_own = opening_.starts_with(rules_.markup.call) && byte != '{' && byte != '[';
  if (byte == '<') {
    reader_ = make_tagged_call_reader(*this, true);
  } else if (may_be_own && rules_.syntax == call_syntax::key_value) {
    reader_ = make_key_value_call_reader(*this);
  } else if (may_be_own && rules_.syntax == call_syntax::gemma) {
    reader_ = make_gemma_call_reader(*this);
  } else {
    reader_ = make_json_call_reader(*this, true);
  }
  read_call(byte);
}

void call_scanner::read_call(char byte) {
  const std::optional<leftover> rest = reader_->push(byte);
  if (!rest) return;
  reader_.reset();
  add_text(std::exchange(opening_, {}) + rest->text);
  for (const char each : rest->again) push(each);
}

void call_scanner::add_text(std::string_view text) {
  for (const char byte : text) {
    if (follows_markdown_ && !(after_call_ && is_white_space(byte))) code_.push(byte);
    if (is_white_space(byte)) {
      at_line_start_ = at_line_start_ || byte == '\n';
      if (!after_call_) space_ += byte;
    } else {
      append(pieces_, piece_kind::text, std::exchange(space_, {}) + byte);
      has_text_ = true;
      after_call_ = at_line_start_ = after_quoted_opener_ = false;
      if (last_text_.size() == longest_character) last_text_.erase(0, 1);
      last_text_ += byte;
    }
  }
}

bool call_scanner::begin_call(const std::string& name) {
  const call_rules::tool* tool = rules_.find_tool(name);
  const bool in_reach = tool == nullptr ? reach_ == reach::any_name && is_name(name)
                                        : reach_ != reach::lenient_tools || !tool->strict;
  if (name.empty() || !in_reach || (has_calls_ && !rules_.parallel)) return false;
  space_.clear();
  opening_.clear();
  code_.restart();
  after_quoted_opener_ = false;
  has_calls_ = after_call_ = at_line_start_ = true;
  call_.begin(name, tool);
  return true;
}

}  // namespace strata::detail
