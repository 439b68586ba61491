#include "strata/chat/conversation.hpp"

#include <algorithm>
#include <iterator>
#include <utility>

#include "result_pairing.hpp"
#include "strata/chat/pictures.hpp"
#include "strata/core/strings.hpp"

namespace strata::detail::chat {
namespace {

/// Claude Code starts its system prompt with "x-anthropic-billing-header: name=value; name=value;". The
/// values change between requests, which would defeat the prefix cache. A proxy may have appended the rest of
/// the prompt, even without a line break.
std::string_view without_billing_header(std::string_view text) {
  constexpr std::string_view header = "x-anthropic-billing-header:";
  if (!text.starts_with(header)) return text;
  text.remove_prefix(header.size());
  for (;;) {
    text = trimmed(text);
    const std::size_t name = text.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_-");
    if (name == std::string_view::npos || text[name] != '=') return text;
    const std::size_t end = text.find_first_of(";\n");
    if (end == std::string_view::npos) return {};
    text.remove_prefix(end + 1);
  }
}

void append_paragraph(std::string& text, std::string_view part) {
  if (!text.empty() && !part.empty()) text += "\n\n";
  text += part;
}

/// Moves a leading <think> block from a reply's text to its `reasoning`. Some clients resend thinking that
/// way.
void separate_thinking(message& reply) {
  constexpr std::string_view open = "<think>", close = "</think>";
  if (!reply.reasoning.empty() || !reply.text.starts_with(open)) return;
  const std::size_t end = reply.text.find(close);
  if (end == std::string::npos) return;
  reply.reasoning = reply.text.substr(open.size(), end - open.size());
  reply.text = std::string(trimmed(std::string_view(reply.text).substr(end + close.size())));
}

/// Some clients send parallel calls as one message each, and then all the results.
void add_calls(message& reply, message more) {
  append_paragraph(reply.text, more.text);
  append_paragraph(reply.reasoning, more.reasoning);
  std::ranges::move(more.calls, std::back_inserter(reply.calls));
}

/// Takes a conversation's messages one by one, and merges those that are no turn of their own into a
/// neighbour.
class turn_merger {
 public:
  void add_instruction(std::string_view text, const std::string& name) {
    if (trimmed(text).empty()) return;
    if (turns_.empty()) turns_.push_back({.from = role::system, .name = name});
    message& last = turns_.back();
    if (last.from == role::system) return append_paragraph(last.text, text);
    append_paragraph(last.from == role::assistant ? waiting_ : last.text, tagged_instruction(text));
  }

  void add(message next) {
    if (next.from == role::assistant) {
      give_waiting_a_turn();
      separate_thinking(next);
      if (!turns_.empty() && !turns_.back().calls.empty() && !next.calls.empty())
        return add_calls(turns_.back(), std::move(next));
    } else if (!waiting_.empty()) {
      if (!next.text.empty() || !next.pictures.empty()) waiting_ += "\n\n";
      prepend_text(next, std::exchange(waiting_, {}));
    }
    turns_.push_back(std::move(next));
  }

  std::vector<message> finish() {
    give_waiting_a_turn();
    return std::move(turns_);
  }

 private:
  void give_waiting_a_turn() {
    if (!waiting_.empty()) turns_.push_back({role::user, std::exchange(waiting_, {})});
  }

  std::vector<message> turns_;
  std::string waiting_;  ///< System text that followed an assistant's turn, and waits to join the next turn.
};

}  // namespace

std::vector<message> normalised(std::vector<message> messages) {
  turn_merger turns;
  for (message& next : messages) {
    if (next.from == role::system) {
      turns.add_instruction(without_billing_header(next.text), next.name);
    } else {
      turns.add(std::move(next));
    }
  }
  messages = turns.finish();
  pair_results(messages);
  return messages;
}

std::string tagged_instruction(std::string_view text) {
  return "<system>\n" + std::string(trimmed(text)) + "\n</system>";
}

void append_line(std::string& text, std::string_view part) {
  if (!text.empty() && !text.ends_with('\n') && !part.empty()) text += '\n';
  text += part;
}

}  // namespace strata::detail::chat
