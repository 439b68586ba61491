#pragma once

// The tags that mark thinking and tool calls in a reply, shared by the reply parser and the reply grammar.

#include <array>
#include <span>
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

/// A value may contain a closing tag as text, so the tag ends the value only if one of these follows it.
inline constexpr std::array after_parameter_end = {call_end, function, call, parameter, function_end};
inline constexpr auto after_function_end = std::span(after_parameter_end).first<2>();

// GLM's.
inline constexpr std::string_view key = "<arg_key>";
inline constexpr std::string_view key_end = "</arg_key>";
inline constexpr std::string_view value = "<arg_value>";
inline constexpr std::string_view value_end = "</arg_value>";

// Gemma's.
inline constexpr std::string_view call_name = "call:";
inline constexpr std::string_view quote = R"(<|"|>)";

// Harmony's.
inline constexpr std::string_view start = "<|start|>";
inline constexpr std::string_view channel = "<|channel|>";
inline constexpr std::string_view constrain = "<|constrain|>";
inline constexpr std::string_view message = "<|message|>";
inline constexpr std::string_view end = "<|end|>";
inline constexpr std::string_view recipient = " to=";
inline constexpr std::string_view functions = "functions.";

/// The special tokens that the markup of a reply is made of.
inline constexpr auto within_replies = std::to_array<std::string_view>(
    {think, think_end, call, call_end, key, key_end, value, value_end, quote, "<|channel>", "<channel|>",
     "<|tool_call>", "<tool_call|>", start, channel, constrain, message, end});

}  // namespace tags

/// Whether `byte` shows that the unfinished `tag` is no tag: a tag is short, has one line and contains no
/// other.
constexpr bool interrupts_tag(std::string_view tag, char byte) {
  constexpr std::size_t longest_tag = 512;
  return byte == '<' || byte == '\n' || byte == '\r' || tag.size() >= longest_tag;
}

}  // namespace strata::detail
