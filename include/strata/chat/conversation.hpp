#pragma once

// A conversation as every API's request comes down to it.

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

enum class effort { low, medium, high };

struct conversation {
  std::vector<message> messages;
  std::vector<tool> tools;
  /// If the last message is an assistant's text, the reply goes on from it, and starts no turn of its own.
  bool continues = false;

  std::optional<bool> thinking;  ///< Unset: as the template likes. So with `level`.
  std::optional<effort> level;
  /// Templates state the effort in the system prompt, so that changing it costs a whole conversation. This
  /// states it just before the reply.
  bool level_at_end = false;
  std::string aside;  ///< Said just before the reply, and about it alone: the form of its answer, say.

  std::string template_variables = "{}";  ///< More of them, as a JSON object.

  /// Whether the reply goes on from the last message.
  bool is_continued() const {
    return continues && !messages.empty() && messages.back().from == role::assistant &&
           messages.back().calls.empty();
  }
};

/// Lays messages out as every template accepts them, and so that adding one never changes an earlier turn:
/// - one system message at most, first, and without a billing header, whose stamp changes all the time;
/// - later ones inside the user's or tool's turn before them, or else after them;
/// - thinking apart from its reply's text;
/// - tools' results in the order of the calls, since templates show no ids.
std::vector<message> normalised(std::vector<message> messages);

/// Appends `part`, on a line of its own.
void append_line(std::string& text, std::string_view part);

}  // namespace strata::detail::chat
