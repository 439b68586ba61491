#include "strata/chat/excerpt.hpp"

#include <algorithm>

#include "json_forms.hpp"
#include "strata/core/error.hpp"
#include "strata/core/sizes.hpp"

namespace strata::detail::chat {
namespace {

/// Roughly how many bytes a template adds around a message, a call or a tool.
constexpr std::size_t markup_bytes = 16;

/// A long text is tokenized in pieces of this many bytes, so that the count can stop early.
constexpr std::size_t part_bytes = 256 * kib;

/// At most the last `bytes` bytes of UTF-8 text, starting at a character boundary.
std::string_view tail_of(std::string_view text, std::size_t bytes) {
  text.remove_prefix(text.size() - std::min(text.size(), bytes));
  while (!text.empty() && (text.front() & 0xC0) == 0x80) text.remove_prefix(1);
  return text;
}

std::size_t size_of(const tool_call& call) { return markup_bytes + call.name.size() + call.arguments.size(); }

std::size_t size_of(const tool& offered) {
  return markup_bytes + offered.name.size() + offered.description.size() + offered.parameters.size();
}

std::size_t size_of(const message& turn) {
  std::size_t bytes = markup_bytes + turn.name.size() + turn.text.size() + turn.reasoning.size();
  for (const tool_call& call : turn.calls) bytes += size_of(call);
  return bytes;
}

/// Keeps the leading items that fit in `bytes`, plus the next item after `shorten` has cut it to the
/// remaining bytes.
template <class Item, class Shorten>
void keep_first(std::vector<Item>& items, std::size_t bytes, Shorten shorten) {
  auto next = items.begin();
  for (; next != items.end() && size_of(*next) <= bytes; ++next) bytes -= size_of(*next);
  if (next == items.end()) return;
  shorten(*next, bytes);
  items.erase(next + 1, items.end());
}

/// Truncated JSON would be invalid, so the object's tail is appended to `text` and the object is emptied.
void move_into_text(std::string& object, std::string& text, std::size_t bytes) {
  append_line(text, tail_of(object, bytes));
  object = "{}";
}

void shorten_message(message& turn, std::size_t bytes) {
  // Keep the tails, because templates drop everything before a "</think>".
  turn.text = std::string(tail_of(turn.text, bytes));
  turn.pictures.clear();
  turn.name = std::string(tail_of(turn.name, bytes));
  turn.reasoning = std::string(tail_of(turn.reasoning, bytes));
  keep_first(turn.calls, bytes, [&](tool_call& call, std::size_t left) {
    call.name = std::string(tail_of(call.name, left));
    move_into_text(call.arguments, turn.text, left);
  });
}

void shorten_tool(tool& offered, std::size_t bytes) {
  offered.description = std::string(tail_of(offered.description, bytes));
  move_into_text(offered.parameters, offered.description, bytes);
}

std::size_t size_of(const conversation& talk) {
  std::size_t bytes = talk.aside.size();
  for (const message& turn : talk.messages) bytes += size_of(turn);
  for (const tool& offered : talk.tools) bytes += size_of(offered);
  return bytes;
}

/// The conversation's last messages and first tools, each list cut to about `bytes`. Whatever the template
/// leaves out, the excerpt's prompt is at most a few tokens longer than the whole conversation's.
conversation excerpt_of(conversation talk, std::size_t bytes) {
  std::vector<message>& messages = talk.messages;
  messages = normalised(std::move(messages));
  std::ranges::reverse(messages);
  keep_first(messages, bytes, shorten_message);
  // Templates require a user turn before any assistant turn.
  if (!messages.empty() && messages.back().from != role::system && messages.back().from != role::user)
    messages.push_back({role::user, "?"});
  std::ranges::reverse(messages);
  keep_first(talk.tools, bytes, shorten_tool);
  talk.aside = std::string(tail_of(talk.aside, bytes));
  return talk;
}

/// The text of the conversation's prompt, give or take a few tags. Empty if the template rejects the
/// conversation.
std::string prompt_text(conversation talk, const chat_template& layout, const reply_format& format) {
  std::string ending = std::move(talk.aside);
  if (talk.is_continued()) {  // A continued message is appended without the template.
    if (format.thinks) ending += talk.messages.back().reasoning;
    ending += talk.messages.back().text;
    talk.messages.pop_back();
  }
  talk.messages = normalised(std::move(talk.messages));
  if (talk.messages.empty()) return ending;
  try {
    return render_conversation(talk, layout, format) + ending;
  } catch (const usage_error&) {
    return {};
  }
}

/// The size of excerpt to try. Few texts average over eight bytes per token, so a prompt that fits is seldom
/// large enough to be tokenized twice.
std::size_t excerpt_bytes(int limit) { return std::max(8 * static_cast<std::size_t>(limit), part_bytes); }

/// Tokenizes `text` until it is well over `limit` tokens, and extrapolates to a text `scale` times as long.
/// Returns nothing if the text ends first.
std::optional<int> estimate_beyond(int limit, std::string_view text, const tokenizer& vocabulary,
                                   double scale = 1) {
  const auto most = static_cast<std::size_t>(limit);
  std::size_t tokens = 0;
  for (std::size_t bytes = 0; bytes < text.size();) {
    const std::string_view part = text.substr(bytes, part_bytes);
    tokens += vocabulary.encode(part).size();
    bytes += part.size();
    // The margin allows for the tokens that cutting the text adds.
    if (tokens <= most + most / 8 + 64) continue;
    const std::size_t in_text = tokens * text.size() / bytes;
    return static_cast<int>(std::min(static_cast<double>(in_text) * scale, 0x1p30));
  }
  return std::nullopt;
}

}  // namespace

std::optional<int> tokens_beyond(int limit, std::string_view text, const tokenizer& vocabulary) {
  return text.size() > 2 * excerpt_bytes(limit) ? estimate_beyond(limit, text, vocabulary) : std::nullopt;
}

std::optional<int> tokens_beyond(int limit, const conversation& talk, const chat_template& layout,
                                 const reply_format& format, const tokenizer& vocabulary) {
  const std::size_t size = size_of(talk);
  if (size <= 2 * excerpt_bytes(limit)) return std::nullopt;
  // Rendering a conversation with very many messages is slow, so try an excerpt first. That may be
  // inconclusive, for example if the template trims the excerpt's text away.
  const conversation part = excerpt_of(talk, excerpt_bytes(limit));
  const double scale =
      static_cast<double>(size) / static_cast<double>(std::clamp<std::size_t>(size_of(part), 1, size));
  if (const auto estimate = estimate_beyond(limit, prompt_text(part, layout, format), vocabulary, scale))
    return estimate;
  return estimate_beyond(limit, prompt_text(talk, layout, format), vocabulary);
}

}  // namespace strata::detail::chat
