#pragma once

// A conversation with its prompt settings, in the common form to which every API's request is converted.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "strata/chat/message.hpp"

namespace strata::detail::chat {

using strata::chat::message;
using strata::chat::role;
using strata::chat::tool;
using strata::chat::tool_call;

enum class effort { low, medium, high, max };

struct conversation {
  std::vector<message> messages;
  std::vector<tool> tools;
  /// If set, and the last message is an assistant's text, the model continues that message instead of
  /// starting a new turn.
  bool continues = false;

  std::optional<bool> thinking;  ///< If this or `level` is unset, the chat template decides.
  std::optional<effort> level;
  /// Templates state the reasoning effort in the system prompt, so changing it invalidates the whole cached
  /// prefix. If this is set, the effort is stated just before the reply instead.
  bool level_at_end = false;
  /// An instruction for this reply only, such as the format of its answer. It goes just before the reply, so
  /// that the cached prefix stays valid.
  std::string aside;

  std::string template_variables = "{}";  ///< Additional variables for the chat template, as a JSON object.

  /// Whether the reply continues the last message.
  bool is_continued() const {
    return continues && !messages.empty() && messages.back().from == role::assistant &&
           messages.back().calls.empty();
  }
};

/// Rearranges messages so that every chat template accepts them, and so that appending a message never
/// changes an earlier turn, which would invalidate the cached prefix:
/// - there is at most one system message, which comes first, without Claude Code's ever-changing billing
///   header;
/// - a later system message joins the user's or tool's turn before it, or else the turn after it;
/// - neighbouring replies that each make calls become one;
/// - thinking in <think> tags moves from a reply's text to its `reasoning`;
/// - tool results follow the order of their calls, since templates do not show call ids. A result finds its
///   call by id, else by the tool's name, else by position, and the two then share an id that no other call
///   of that turn has. Results that answer no call come last, with no id.
std::vector<message> normalised(std::vector<message> messages);

/// Puts an instruction in <system> tags, so that it cannot be mistaken for the end of a tool's result.
std::string tagged_instruction(std::string_view text);

/// Appends `part` to `text`, starting a new line first if necessary.
void append_line(std::string& text, std::string_view part);

}  // namespace strata::detail::chat
