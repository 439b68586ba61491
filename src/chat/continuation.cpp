#include "continuation.hpp"

#include <fmt/core.h>

#include "strata/core/strings.hpp"

namespace strata::detail::chat {
namespace {

/// Clients mark a partial reply's thinking with these, whatever the model's own markup is.
constexpr std::string_view think_tag = "<think>", think_end_tag = "</think>";

void append_encoded(prompt& made, std::string_view text, special_tokens specials,
                    const tokenizer& vocabulary) {
  const std::vector<token_id> tokens = vocabulary.encode(text, specials);
  made.tokens.insert(made.tokens.end(), tokens.begin(), tokens.end());
}

/// Appends an assistant's text. As in its earlier messages, the tags of a tool call are special tokens.
void append_reply_text(prompt& made, std::string_view text, const reply_markup& markup,
                       const tokenizer& vocabulary) {
  std::size_t start = 0;
  for (std::size_t at = text.find('<'); at != std::string_view::npos; at = text.find('<', at + 1)) {
    for (const std::string_view tag : {markup.call, markup.call_end}) {
      if (tag.empty() || !text.substr(at).starts_with(tag) || vocabulary.encode(tag).size() != 1) continue;
      append_encoded(made, text.substr(start, at - start), special_tokens::as_text, vocabulary);
      append_encoded(made, tag, special_tokens::parse, vocabulary);
      start = at + tag.size();
    }
  }
  append_encoded(made, text.substr(start), special_tokens::as_text, vocabulary);
}

/// Removes `tag` and everything after it, if the template put it into the opening of the reply.
bool remove_from_tag(prompt& made, std::string_view tag, const tokenizer& vocabulary) {
  constexpr std::size_t enough_tokens = 32;
  const std::size_t opening = made.tokens.size() - (made.boundaries.empty() ? 0 : made.boundaries.back());
  for (std::size_t count = 1; count <= std::min(enough_tokens, opening); ++count) {
    const std::string tail = vocabulary.decode(std::span(made.tokens).last(count));
    const std::size_t at = tail.find(tag);
    if (at == std::string::npos) continue;
    made.tokens.resize(made.tokens.size() - count);
    append_encoded(made, tail.substr(0, at), special_tokens::as_text, vocabulary);
    return true;
  }
  return false;
}

/// The partial reply with the white space that the model would have generated. If no text follows the
/// thinking, the thinking is left open.
std::string written_form(const message& begun, const reply_markup& markup) {
  if (begun.reasoning.empty() || trimmed(begun.text).starts_with(think_tag)) return begun.text;
  if (begun.text.empty()) return fmt::format("{}{}{}", think_tag, markup.before_thought, begun.reasoning);
  return fmt::format("{}{}{}{}{}{}{}", think_tag, markup.before_thought, trimmed(begun.reasoning),
                     markup.after_thought, think_end_tag, markup.before_answer, begun.text);
}

}  // namespace

void continue_reply(prompt& made, const message& begun, const reply_format& format,
                    const tokenizer& vocabulary) {
  const reply_markup& markup = format.markup();
  const std::string written = format.thinks ? written_form(begun, markup) : begun.text;
  std::string_view rest = written;
  const auto append_through = [&](std::string_view tag, std::string_view own_tag) {
    const std::size_t at = rest.find(tag);
    append_encoded(made, rest.substr(0, at), special_tokens::as_text, vocabulary);
    append_encoded(made, own_tag, special_tokens::parse, vocabulary);
    rest.remove_prefix(at + tag.size());
  };

  const bool opens = trimmed(rest).starts_with(think_tag);
  const bool closes = rest.find(think_end_tag) != std::string_view::npos;
  const bool was_open = made.thinking == thinking_state::open;
  if (opens) {
    // With thinking off, GLM's template writes the closing tag alone.
    if (format.thinks && made.thinking != thinking_state::possible &&
        !remove_from_tag(made, markup.think, vocabulary))
      remove_from_tag(made, markup.think_end, vocabulary);
    append_through(think_tag, markup.think);
    // Gemma's tag ends in a word, which only a line break sets apart from the thought.
    if (!markup.think.ends_with('>') && !rest.starts_with(markup.before_thought))
      append_encoded(made, markup.before_thought, special_tokens::as_text, vocabulary);
  }
  if (closes && (opens || was_open)) {
    append_through(think_end_tag, markup.think_end);
  } else if (was_open && !opens) {  // The client's text begins the answer, so close the thinking.
    append_encoded(made, fmt::format("{}{}{}", markup.after_thought, markup.think_end, markup.before_answer),
                   special_tokens::parse, vocabulary);
  }
  const bool in_answer = !opens || closes;
  if (in_answer && (opens || made.thinking != thinking_state::closed))
    append_encoded(made, markup.answer, special_tokens::parse, vocabulary);
  append_reply_text(made, rest, markup, vocabulary);
  made.thinking = in_answer ? thinking_state::closed : thinking_state::open;
  made.continued_text = rest;
  made.continues_thinking = made.thinking == thinking_state::open && !trimmed(rest).empty();
}

}  // namespace strata::detail::chat
