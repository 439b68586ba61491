#pragma once

// The tags that mark thinking and tool calls in a reply, shared by the reply parser and the reply grammar.

#include <string_view>

#include "strata/core/strings.hpp"
#include "strata/text/reply_format.hpp"

namespace strata::detail {

namespace tags {

inline constexpr std::string_view think = "<think>";
inline constexpr std::string_view think_end = "</think>";
inline constexpr std::string_view call = "<tool_call>";
inline constexpr std::string_view call_end = "</tool_call>";
inline constexpr std::string_view call_list = "<|tool_call|>";
inline constexpr std::string_view python = "<|python_tag|>";
inline constexpr std::string_view function = "<function=";
inline constexpr std::string_view function_end = "</function>";
inline constexpr std::string_view parameter = "<parameter=";
inline constexpr std::string_view parameter_end = "</parameter>";

/// The tag that opens a call. In `bare_json` it is optional.
constexpr std::string_view opener_of(call_syntax syntax) {
  if (syntax == call_syntax::json_list) return call_list;
  return syntax == call_syntax::bare_json ? python : call;
}

}  // namespace tags

}  // namespace strata::detail
