#include "harmony_reader.hpp"

#include <algorithm>
#include <array>

namespace strata::detail {
namespace {

/// Whether `text` starts as a header does, or is too short to tell.
bool may_be_header(std::string_view text) {
  static constexpr std::array openers = {tags::start, tags::channel, tags::recipient, tags::message};
  return std::ranges::any_of(
      openers, [&](std::string_view opener) { return text.starts_with(opener) || opener.starts_with(text); });
}

constexpr std::string_view word_ends = " \n<{";

/// Returns `message` without the fields of its header, for a model that left out `<|message|>`.
std::string_view body_of(std::string_view message) {
  static constexpr auto labels =
      std::to_array<std::string_view>({tags::start, tags::channel, tags::constrain, "to="});
  static constexpr auto channels = std::to_array<std::string_view>({"analysis", "commentary", "final"});
  for (bool is_call = false;;) {
    message.remove_prefix(std::min(message.find_first_not_of(white_space), message.size()));
    const auto starts_message = [&](std::string_view word) { return message.starts_with(word); };
    const auto label = std::ranges::find_if(labels, starts_message);
    if (label == labels.end() && !(is_call && (starts_message("json") || starts_message("code"))))
      return message;
    is_call = is_call || starts_message("to=");
    const bool names_channel = starts_message(tags::channel);
    if (label != labels.end()) message.remove_prefix(label->size());
    const auto channel = names_channel ? std::ranges::find_if(channels, starts_message) : channels.end();
    message.remove_prefix(channel != channels.end()
                              ? channel->size()
                              : std::min(message.find_first_of(word_ends), message.size()));
  }
}

/// The word after the last `label` in a header. Models sometimes state a channel twice.
std::string_view header_field(std::string_view header, std::string_view label) {
  const std::size_t at = header.rfind(label);
  if (at == std::string_view::npos) return {};
  header.remove_prefix(at + label.size());
  return header.substr(0, header.find_first_of(word_ends));
}

}  // namespace

harmony_reader::harmony_reader(const call_rules& rules, thinking_state start)
    : rules_(rules),
      in_header_(start == thinking_state::possible),
      body_(start == thinking_state::open ? piece_kind::thinking : piece_kind::text) {}

void harmony_reader::push(char byte) {
  if (in_header_) return read_header(byte);
  if (body_ == piece_kind::arguments) return read_arguments(byte);
  std::string passed;
  if (!end_.push(byte, passed).empty()) in_header_ = after_end_ = true;
  add_to_body(passed);
}

void harmony_reader::finish(bool whole) {
  // A header with no message after it says nothing, and is dropped. So is one that breaks off inside a field.
  const std::string_view body = body_of(header_);
  const bool may_be_field =
      !whole && (tags::recipient.substr(1).starts_with(body) || std::string_view("json").starts_with(body));
  if (!body.empty() && !body.starts_with("<|") && body != "<" && !may_be_field) split_header();
  if (body_ == piece_kind::arguments) return end_call(whole ? call_ending::unclosed : call_ending::broken);
  add_to_body(end_.release());
}

void harmony_reader::read_header(char byte) {
  header_ += byte;
  if (is_final_ || !may_be_header(header_)) return reject_header();
  if (header_.ends_with(tags::message)) return begin_message(std::exchange(header_, {}));
  if (header_.size() <= 2 * longest_tool_name && !header_.ends_with(tags::end)) return;
  body_of(header_).empty() ? reject_header() : split_header();
}

/// No `<|message|>` has come, so what was taken for a header includes the start of its message.
void harmony_reader::split_header() {
  const std::string message = std::exchange(header_, {});
  const std::string_view body = body_of(message);
  begin_message(std::string_view(message).substr(0, message.size() - body.size()));
  for (const char byte : body) push(byte);
}

/// What followed `<|end|>` is no header, so the model was quoting the tag, and its message goes on.
void harmony_reader::reject_header() {
  in_header_ = false;
  if (after_end_) add_to_body(tags::end);
  for (const char byte : std::exchange(header_, {})) push(byte);
}

void harmony_reader::begin_message(std::string_view header) {
  const std::string_view channel = header_field(header, tags::channel);
  std::string_view name = header_field(header, tags::recipient);
  if (name == "assistant") name = {};
  if (name.starts_with(tags::functions)) name.remove_prefix(tags::functions.size());

  in_header_ = after_call_ = false;
  starts_message_ = true;
  if (name.empty() || rules_.tools.empty() || (has_calls_ && !rules_.parallel)) {
    body_ = channel == "analysis" ? piece_kind::thinking : piece_kind::text;
    is_final_ = channel == "final";
    return;
  }
  body_ = piece_kind::arguments;
  has_calls_ = true;
  call_.begin(std::string(name), rules_.find_tool(std::string(name)));
}

void harmony_reader::read_arguments(char byte) {
  if (byte == '<' && !repairer_.in_string()) {
    end_call(call_ending::unclosed);
    return push(byte);
  }
  if (starts_message_ && is_white_space(byte)) return;
  starts_message_ = false;
  call_.add(repairer_.push(byte));
  if (byte == '}' && repairer_.depth() == 0 && !repairer_.in_string()) end_call(call_ending::closed);
}

void harmony_reader::end_call(call_ending how) {
  call_.add(std::exchange(repairer_, {}).finish());
  call_.end(how);
  body_ = piece_kind::text;
  last_.reset();
  after_call_ = true;
}

void harmony_reader::add_to_body(std::string_view text) {
  if (text.empty() || (after_call_ && trimmed(text).empty())) return;
  after_call_ = false;
  if (std::exchange(starts_message_, false) && last_ == body_) append(pieces_, body_, "\n\n");
  append(pieces_, body_, text);
  last_ = body_;
}

}  // namespace strata::detail
