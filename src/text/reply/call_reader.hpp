#pragma once

// The interface between `call_scanner`, which finds where a tool call may start, and the streaming parsers
// for each call syntax.

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "call_writer.hpp"

namespace strata::detail {

/// Receives a tool call as a `call_reader` parses it.
class call_listener {
 public:
  virtual ~call_listener() = default;

  /// Begins a call to the tool `name`. Returns false if the reader should treat its input as plain text
  /// instead.
  virtual bool begin_call(const std::string& name) = 0;
  /// Takes the rest of a call that has begun.
  virtual call_writer& writer() = 0;
};

/// Bytes that a `call_reader` consumed but that turned out not to belong to a tool call.
struct leftover {
  std::string text;   ///< To be reported as plain text.
  std::string again;  ///< A few bytes after `text`, to be scanned again, since they may start another tag.
};

/// Parses a possible tool call, byte by byte.
class call_reader {
 public:
  explicit call_reader(call_listener& listener) : listener_(listener), call_(listener.writer()) {}
  virtual ~call_reader() = default;

  /// Consumes one byte. Returns nothing while it wants more, and the leftover bytes once it is done.
  virtual std::optional<leftover> push(char byte) = 0;
  /// Called if the reply ends first. Returns the consumed bytes that were plain text rather than a call.
  /// `whole` is as for `reply_parser::finish`.
  virtual std::string finish(bool whole) = 0;

 protected:
  call_listener& listener_;
  call_writer& call_;
};

// `announced` means that an opening tag such as `<tool_call>` came first. Without one, a tool name alone is
// not enough to count as a call: arguments or more of the call's markup must follow.

/// Returns a reader for `<function=...>` through `</function>`.
std::unique_ptr<call_reader> make_tagged_call_reader(call_listener& listener, bool announced);
/// Returns a reader for a call as a JSON object, or a list of such calls, starting at the opening bracket.
std::unique_ptr<call_reader> make_json_call_reader(call_listener& listener, bool announced);
/// Returns a reader for GLM's syntax, from the tool's name through the last `</arg_value>`.
std::unique_ptr<call_reader> make_key_value_call_reader(call_listener& listener);
/// Returns a reader for Gemma's syntax, from `call:` through the closing brace.
std::unique_ptr<call_reader> make_gemma_call_reader(call_listener& listener);
/// Returns a reader for just the arguments of a call that has begun, as an object in Gemma's syntax or JSON.
std::unique_ptr<call_reader> make_object_reader(call_listener& listener);

/// A reader gives up on a tool's name that is longer than this.
inline constexpr std::size_t longest_tool_name = 512;

}  // namespace strata::detail
