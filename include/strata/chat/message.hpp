#pragma once

// The messages and tools of a conversation. `chat_server` takes and returns them. All text is UTF-8.

#include <cstddef>
#include <string>
#include <vector>

namespace strata::chat {

enum class role { system, user, assistant, tool };

/// The model's request to run a tool.
struct tool_call {
  std::string id;  ///< The message with the tool's result repeats it as `call_id`.
  std::string name;
  /// A JSON object. If a prompt is given other text, the model sees it as one argument named "arguments".
  std::string arguments;
};

/// A picture that a message shows to the model.
struct picture {
  std::string file;    ///< The bytes of a PNG, JPEG, WebP, GIF or BMP file.
  std::size_t at = 0;  ///< How many bytes of the message's text come before it.
};

struct message {
  role from = role::user;
  std::string text;
  std::string reasoning;         ///< In an assistant's message: what the model thought before it answered.
  std::vector<tool_call> calls;  ///< In an assistant's message: the tools that it called.
  std::string call_id;           ///< In a tool's message: the id of the call whose result `text` is.
  std::string name;  ///< The author's or the tool's name. The chat template sees it unless it is empty.
  std::vector<picture> pictures{};  ///< In a user's or a tool's message: its pictures, in order.
};

/// A function that the model may call.
struct tool {
  std::string name;
  std::string description;
  std::string parameters;  ///< A JSON Schema for the object of arguments.
};

}  // namespace strata::chat
