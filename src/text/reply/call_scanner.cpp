#include "call_scanner.hpp"

#include <algorithm>

namespace strata::detail {

namespace {

/// Whether `name` could be a tool's, as prose or `f(a=1)` could not.
bool is_name(std::string_view name) {
  return !name.empty() && name.find_first_of(" \t\r\n(){}<>\"'`=") == std::string_view::npos;
}

}  // namespace

std::vector<std::string_view> call_scanner::tags_for(const reply_markup& markup) {
  std::vector all{tags::call, tags::call_list, tags::python, tags::function, tags::call_end};
  for (const std::string_view own : {markup.call, markup.call_end})
    if (!own.empty() && std::ranges::count(all, own) == 0) all.push_back(own);
  return all;
}

void call_scanner::continue_from(std::string_view text) {
  if (rules_.tools.empty() || !follows_markdown_) return;
  for (const char byte : text) code_.push(byte);
}

bool call_scanner::is_in_code() const {
  const markdown_code::place place = code_.place_of_tag();
  return place == markdown_code::place::quoted || place == markdown_code::place::after_backticks;
}

void call_scanner::push(char byte) {
  if (rules_.tools.empty()) {
    append(pieces_, piece_kind::text, {&byte, 1});
  } else if (lookahead_) {
    look_ahead(byte);
  } else if (reader_) {
    read_call(byte);
  } else if (!opening_.empty()) {
    read_after_opener(byte);
  } else {
    read_text(byte);
  }
}

void call_scanner::finish(bool whole) {
  while (lookahead_) {
    lookahead_->code.push('\n');
    // A truncated reply may have been about to close its code span, so treat the call as quoted.
    end_lookahead(!whole || lookahead_->code.end_of_span() == markdown_code::span_end::closed);
  }
  const std::string rest = reader_ ? reader_->finish(whole) : tags_.release();
  const bool is_cut_closer = after_call_ && opening_.empty() &&
                             (tags::call_end.starts_with(rest) || rules_.markup.call_end.starts_with(rest));
  if (!is_cut_closer) add_text(opening_ + rest);
  if (!after_call_) append(pieces_, piece_kind::text, space_);
}

void call_scanner::read_text(char byte) {
  if ((byte == '{' || byte == '[') && may_start_bare_json()) {
    const bool is_own_syntax = rules_.syntax == call_syntax::bare_json && byte == '{' && !has_text_;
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
  if (!at_line_start_ || is_in_code() || !tags_.holds_nothing()) return false;
  if (rules_.answer_is_json) return rules_.syntax == call_syntax::bare_json && !has_text_;
  return rules_.syntax != call_syntax::tagged_parameters;
}

void call_scanner::read_tag(std::string_view tag) {
  const bool closes = tag == tags::call_end || tag == rules_.markup.call_end;
  if (closes && after_call_) return;
  if (closes || (rules_.answer_is_json && has_text_)) return add_text(tag);
  const markdown_code::place place = code_.place_of_tag();
  // The grammar is not enforced in text that may be Markdown code. So if any tool is strict, a tag there is
  // always treated as text.
  if (place == markdown_code::place::quoted || (rules_.has_strict_tool && is_in_code())) {
    code_.quote_tag();
    return add_text(tag);
  }
  if (place != markdown_code::place::prose) {
    lookahead_ = std::make_unique<lookahead>(lookahead{{}, code_, std::make_unique<call_scanner>(rules_)});
    lookahead_->code.quote_tag();
    lookahead_->calls->follows_markdown_ = false;
    for (const char byte : tag) look_ahead(byte);
    return;
  }
  reach_ = tag == rules_.markup.call ? reach::any_name : reach::lenient_tools;
  if (tag == tags::function) {
    reader_ = make_tagged_call_reader(*this, false);
    for (const char byte : tag) read_call(byte);
  } else {
    opening_ = tag;
  }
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
  const bool may_be_own = reach_ == reach::any_name && byte != '{' && byte != '[';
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
      after_call_ = at_line_start_ = false;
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
  has_calls_ = after_call_ = at_line_start_ = true;
  call_.begin(name, tool);
  return true;
}

}  // namespace strata::detail
