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
  call.add_key(key);
}

std::optional<std::string> raw_value_reader::push(char byte) {
  if (!tag_.empty() && interrupts_tag(tag_, byte)) {
    if (const std::optional<std::string> rest = end_tag()) return *rest + byte;
  }
  if (tag_.empty() && is_white_space(byte)) {
    space_ += byte;
    return std::nullopt;
  }
  start();
  if (tag_.empty() && byte != '<') {
    release_closers();
    after_quoted_name_ = false;
    add(std::exchange(space_, {}) + byte);
    return std::nullopt;
  }
  tag_ += byte;
  // GLM's key stands after its tag, and is read as a part of it.
  return byte == '>' && tag_ != tags::key ? end_tag() : std::nullopt;
}

std::optional<std::string> raw_value_reader::finish(bool whole) {
  if (whole && !closers_.empty()) return end_value();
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
  // A quoted call has its tags side by side. Text that only mentions them has something in between.
  const bool opens_quoted_value = tag.starts_with(is_tagged_ ? tags::parameter : tags::value) &&
                                  (after_quoted_name_ || (in_quoted_value_ && !closers_.empty()));
  release_closers();
  in_quoted_value_ = in_quoted_value_ || opens_quoted_value;
  after_quoted_name_ = !call_->is_strict() && tag.ends_with('>') &&
                       tag.starts_with(is_tagged_ ? tags::function : tags::key_end);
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
  return in_quoted_value_ && !closers_.empty() && (tag == tags::function_end || tag == tags::call_end) &&
         closers_.find(tag) == std::string::npos;
}

bool raw_value_reader::follows_value(std::string_view tag) const {
  if (in_quoted_value_)
    return closers_ == (is_tagged_ ? tags::parameter_end : tags::value_end) && opens_awaited_argument(tag);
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

/// Returns the held-back tags that the reader of the call has to see.
std::string raw_value_reader::end_value() {
  std::string_view space = closers_.empty() ? space_ : before_closers_;
  if (space.ends_with('\n') && (is_tagged_ || !closers_.starts_with(tags::value_end)))
    space.remove_suffix(line_break_ == "\r\n" && space.ends_with(line_break_) ? 2 : 1);
  add(space);
  call_->add(streaming_ ? "\"" : typed_value(text_, kinds_));
  const bool ends_call = closers_ == tags::call_end || (is_tagged_ && closers_ == tags::function_end);
  return ends_call ? closers_ + tag_ : tag_;
}

/// The closing tags that were held back have turned out to be text.
void raw_value_reader::release_closers() {
  if (closers_.empty()) return;
  add(std::exchange(before_closers_, {}) + std::exchange(closers_, {}));
  repairs_ = false;
  in_quoted_value_ = false;
}

void raw_value_reader::add(std::string_view text) {
  if (text.empty()) return;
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
