#pragma once

// The pictures in a conversation's messages.

#include <span>

#include "strata/chat/conversation.hpp"

namespace strata::detail::chat {

using strata::chat::picture;

/// What the model reads in place of a picture that it cannot see.
inline constexpr std::string_view omitted_picture = "[image omitted]";

/// Like `append_line`, but text that follows a picture needs no line break.
void append_text(message& turn, std::string_view part);
/// Puts `start` before the message's text and pictures.
void prepend_text(message& turn, std::string_view start);

/// The message's text in the pieces that its pictures cut it into: one more piece than there are pictures.
/// Throws `usage_error` unless the pictures are in order and within the text.
std::vector<std::string_view> text_around_pictures(const message& turn);

/// The pictures' files, in the order of the messages.
std::vector<std::string_view> picture_files(std::span<const message> messages);

/// Replaces each picture by a line with `omitted_picture`, and returns how many there were.
int omit_pictures(std::span<message> messages);

}  // namespace strata::detail::chat
