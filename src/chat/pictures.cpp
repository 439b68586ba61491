#include "strata/chat/pictures.hpp"

#include <utility>

#include "strata/core/fail.hpp"

namespace strata::detail::chat {

void append_text(message& turn, std::string_view part) {
  if (turn.pictures.empty() || turn.pictures.back().at < turn.text.size())
    return append_line(turn.text, part);
  turn.text += part;
}

void prepend_text(message& turn, std::string_view start) {
  turn.text.insert(0, start);
  for (picture& shown : turn.pictures) shown.at += start.size();
}

std::vector<std::string_view> text_around_pictures(const message& turn) {
  const std::string_view text = turn.text;
  std::vector<std::string_view> pieces;
  std::size_t start = 0;
  for (const picture& shown : turn.pictures) {
    if (shown.at < start || shown.at > text.size() ||
        (shown.at < text.size() && (text[shown.at] & 0xC0) == 0x80))
      fail<usage_error>("a picture is placed at byte {}; place them in order, between characters of the text",
                        shown.at);
    pieces.push_back(text.substr(start, shown.at - start));
    start = shown.at;
  }
  pieces.push_back(text.substr(start));
  return pieces;
}

std::vector<std::string_view> picture_files(std::span<const message> messages) {
  std::vector<std::string_view> files;
  for (const message& turn : messages)
    for (const picture& shown : turn.pictures) files.emplace_back(shown.file);
  return files;
}

int omit_pictures(std::span<message> messages) {
  int count = 0;
  for (message& turn : messages) {
    if (turn.pictures.empty()) continue;
    const std::vector<std::string_view> pieces = text_around_pictures(turn);
    std::string text(pieces.front());
    for (const std::string_view piece : std::span(pieces).subspan(1)) {
      append_line(text, omitted_picture);
      append_line(text, piece);
    }
    turn.text = std::move(text);
    count += static_cast<int>(std::exchange(turn.pictures, {}).size());
  }
  return count;
}

}  // namespace strata::detail::chat
