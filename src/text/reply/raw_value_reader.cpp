#include "raw_value_reader.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "tags.hpp"
#include "typed_value.hpp"

namespace strata::detail {

std::string name_in(std::string_view tag) {
  tag.remove_suffix(1);
  std::string_view name = trimmed(tag.substr(tag.find('=') + 1));
  if (name.size() > 1 && name.front() == name.back() && (name.front() == '"' || name.front() == '\''))
    name = name.substr(1, name.size() - 2);
  return std::string(name);
}

raw_value_reader::raw_value_reader(call_writer& call, call_syntax syntax, const std::string& key)
    : call_(&call),
      is_tagged_(syntax == call_syntax::tagged_parameters),
      key_(key),
      kinds_(call.kinds_of(key)),
      repairs_(!call.is_strict()) {
  // The earlier argument of this name was probably quoted by the value before it.
  if (call.has_given(key)) call.doubt();
  call.add_key(key);
}

std::optional<std::string> raw_value_reader::push(char byte) {
  if (!tag_.empty() && interrupts_tag(tag_, byte)) {
    if (const std::optional<std::string> rest = end_tag()) return *rest + byte;
  }
  if (possible_end_) possible_end_->rest += byte;
  if (tag_.empty() && is_white_space(byte)) {
    space_ += byte;
    return std::nullopt;
  }
  start();
  if (tag_.empty() && byte != '<') {
    is_ambiguous_ = is_ambiguous_ || (open_quotes_ > 0 && !closers_.empty());
    release_closers();
    count_quotes({}, false);
    add(std::exchange(space_, {}) + byte);
    return std::nullopt;
  }
  tag_ += byte;
  // GLM's key stands after its tag, and is read as a part of it.
  return byte == '>' && tag_ != tags::key ? end_tag() : std::nullopt;
}

std::optional<std::string> raw_value_reader::finish(bool whole) {
  const bool is_unfinished = open_quotes_ > 0;
  if (whole && !closers_.empty() && !(is_unfinished && is_ambiguous_)) {
    if (!is_unfinished || !possible_end_) return end_value();
    possible_end chosen = std::move(*possible_end_);
    possible_end_.reset();
    report_end(chosen.last_text);
    return std::move(chosen.rest);
  }
  start();
  if (closers_.empty()) add(space_ + tag_);
  return std::nullopt;
}

void raw_value_reader::start() {
  if (std::exchange(started_, true) || !is_tagged_) return;
  for (const std::string_view each : {"\n", "\r\n"})
    if (space_.starts_with(each)) line_break_ = each;
  space_.erase(0, line_break_.size());
}

std::optional<std::string> raw_value_reader::end_tag() {
  if (follows_value(tag_)) return end_value();
  const std::string tag = std::exchange(tag_, {});
  if (doubles_closer(tag) || closes_quoted_call(tag)) {
    closers_ += std::exchange(space_, {}) + tag;
    return std::nullopt;
  }
  const bool follows_quoted_value = open_quotes_ > 0 && !closers_.empty();
  if (follows_quoted_value) note_possible_end(tag);
  release_closers();
  count_quotes(tag, follows_quoted_value);
  if (is_closer(tag)) {
    before_closers_ = std::exchange(space_, {});
    closers_ = tag;
  } else {
    add(std::exchange(space_, {}) + tag);
    repairs_ = repairs_ && !is_markup(tag);
  }
  return std::nullopt;
}

/// Whether `tag` is named after the argument, or like one of the tags that calls are made of.
bool raw_value_reader::is_markup(std::string_view tag) const {
  static constexpr auto names = std::to_array<std::string_view>(
      {"tool_call", "function", "parameter", "param", "arg_key", "arg_value"});
  tag.remove_prefix(tag.starts_with("</") ? 2 : 1);
  const std::string_view name = tag.substr(0, tag.find_first_of(" =>"));
  return name == key_ || std::ranges::count(names, name) > 0;
}

bool raw_value_reader::is_closer(std::string_view tag) const {
  if (is_tagged_ ? tag == tags::parameter_end || tag == tags::function_end : tag == tags::value_end)
    return true;
  return repairs_ && tag.starts_with("</") && tag.ends_with('>') && is_markup(tag);
}

/// A closing tag at the end of a line of text, with the real one below it, is part of the value instead.
bool raw_value_reader::doubles_closer(std::string_view tag) const {
  return repairs_ && closers_.starts_with(is_tagged_ ? tags::parameter_end : tags::value_end) &&
         is_closer(tag) && (line_break_.empty() || before_closers_.ends_with('\n'));
}

bool raw_value_reader::closes_quoted_call(std::string_view tag) const {
  return open_quotes_ > 0 && !closers_.empty() && (tag == tags::function_end || tag == tags::call_end) &&
         closers_.find(tag) == std::string::npos;
}

bool raw_value_reader::follows_value(std::string_view tag) const {
  if (open_quotes_ > 0 && !call_->is_strict()) return false;
  const auto starts_with = [&](std::string_view follower) { return tag.starts_with(follower); };
  if (repairs_ && opens_awaited_argument(tag)) return true;
  if (closers_.empty()) return false;
  if (repairs_ && tag == tags::call) return true;
  if (closers_ == tags::call_end) return false;
  if (!is_tagged_) return starts_with(tags::key) || tag == tags::call_end;
  return closers_ == tags::function_end ? std::ranges::any_of(tags::after_function_end, starts_with)
                                        : std::ranges::any_of(tags::after_parameter_end, starts_with);
}

bool raw_value_reader::opens_awaited_argument(std::string_view tag) const {
  if (!is_tagged_)
    return tag.starts_with(tags::key) && call_->awaits(std::string(tag.substr(tags::key.size())));
  const bool is_in_place = line_break_.empty() || space_.ends_with('\n');
  if (closers_.empty() && !(is_in_place && tag.starts_with(tags::parameter))) return false;
  // `<KEY>` and `<parameter name="KEY">` cannot be read as arguments, but they too show that this one has
  // ended.
  return tag.ends_with('>') &&
         call_->awaits(tag.starts_with("<parameter") ? name_in(tag)
                                                     : std::string(tag.substr(1, tag.size() - 2)));
}

/// Records whether the real value could end at the closing tags before `tag`, in case the quoted value that
/// seems to own them is unfinished.
void raw_value_reader::note_possible_end(const std::string& tag) {
  if (closers_ != (is_tagged_ ? tags::parameter_end : tags::value_end) ||
      !tag.starts_with(is_tagged_ ? tags::parameter : tags::key)) {
    is_ambiguous_ = true;
    return;
  }
  if (opens_awaited_argument(tag)) {
    is_ambiguous_ = is_ambiguous_ || !quoted_openers_.insert(tag).second;
    if (!possible_end_) possible_end_ = {last_space(), tag};
  } else if (!possible_end_ && !call_->declares(is_tagged_ ? name_in(tag) : tag.substr(tags::key.size()))) {
    is_ambiguous_ = true;  // The real call may give an argument that the tool does not declare.
  }
}

/// Takes the next tag, or other text if `tag` is empty. A quoted call has its tags side by side or on lines
/// of their own, whereas a sentence that mentions them has words around them.
void raw_value_reader::count_quotes(std::string_view tag, bool follows_quoted_value) {
  const lead before = std::exchange(lead_, lead::other);
  const bool starts_line = is_empty_ || space_.find('\n') != std::string::npos;
  // A quoted call without arguments has closing tags too.
  if (before == lead::name && tag == tags::function_end) ++open_quotes_;
  // In a strict call the grammar ends the value here, so the opening tag was only its last line.
  if (before == lead::opener && call_->is_strict() && is_closer(tag)) --open_quotes_;
  if (!tag.ends_with('>')) return;
  if (tag.starts_with(is_tagged_ ? tags::function : tags::key_end)) {
    lead_ = lead::name;
  } else if (tag.starts_with(is_tagged_ ? tags::parameter : tags::value)) {
    if (before == lead::name || follows_quoted_value) {
      ++open_quotes_;
    } else if (is_tagged_ && starts_line) {
      ++open_quotes_;
      lead_ = lead::opener;
    }
  }
}

/// The white space at the value's end that belongs to it.
std::string raw_value_reader::last_space() const {
  std::string_view space = closers_.empty() ? space_ : before_closers_;
  if (space.ends_with('\n') && (is_tagged_ || !closers_.starts_with(tags::value_end)))
    space.remove_suffix(line_break_ == "\r\n" && space.ends_with(line_break_) ? 2 : 1);
  return std::string(space);
}

void raw_value_reader::report_end(std::string_view last_text) {
  add(last_text);
  call_->add(streaming_ ? "\"" : typed_value(text_, kinds_));
}

/// Returns the held-back tags that the reader of the call has to see.
std::string raw_value_reader::end_value() {
  // The grammar has taken a quoted closing tag for the real one, so the model may have meant more.
  if (call_->is_strict() && open_quotes_ > 0) call_->doubt();
  if (const std::optional<possible_end> passed = std::exchange(possible_end_, {})) add(passed->held);
  report_end(last_space());
  const bool ends_call = closers_ == tags::call_end || (is_tagged_ && closers_ == tags::function_end);
  return ends_call ? closers_ + tag_ : tag_;
}

/// The closing tags that were held back have turned out to be text.
void raw_value_reader::release_closers() {
  if (closers_.empty()) return;
  add(std::exchange(before_closers_, {}) + std::exchange(closers_, {}));
  repairs_ = false;
  open_quotes_ = std::max(open_quotes_ - 1, 0);
}

void raw_value_reader::add(std::string_view text) {
  if (text.empty()) return;
  is_empty_ = false;
  if (possible_end_) {
    possible_end_->held += text;
    return;
  }
  text_ += text;
  if (!streaming_ && is_surely_string()) {
    streaming_ = true;
    call_->add("\"");
  }
  if (streaming_) call_->add(json_escaped(std::exchange(text_, {})));
}

bool raw_value_reader::is_surely_string() const {
  constexpr std::size_t longest_scalar = 64;
  if (kinds_ == json_kind::string) return true;
  if ((kinds_ & json_kind::string) == 0 || text_.size() <= longest_scalar) return false;
  return !(text_.front() == '[' && (kinds_ & json_kind::array) != 0) &&
         !(text_.front() == '{' && (kinds_ & json_kind::object) != 0);
}

}  // namespace strata::detail
