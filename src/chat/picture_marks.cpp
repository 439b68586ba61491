#include "picture_marks.hpp"

#include <fmt/core.h>

#include <nlohmann/json.hpp>
#include <random>

#include "strata/chat/pictures.hpp"

namespace strata::detail::chat {
namespace {

const std::string& picture_mark() {
  static const std::string mark = [] {
    std::random_device random;
    return fmt::format("<{:08x}{:08x}{:08x}{:08x}>", random(), random(), random(), random());
  }();
  return mark;
}

}  // namespace

std::string marked_text(const message& turn) {
  const std::vector<std::string_view> pieces = text_around_pictures(turn);
  std::string text(pieces.front());
  for (const std::string_view piece : std::span(pieces).subspan(1)) text.append(picture_mark()).append(piece);
  return text;
}

nlohmann::ordered_json with_picture_parts(nlohmann::ordered_json variables, const chat_template& layout) {
  using tree = nlohmann::ordered_json;
  constexpr std::string_view markup = "<|vision_start|><|image_pad|><|vision_end|>";
  const bool takes_parts = layout.source().find("<|image_pad|>") != std::string::npos;
  // See `read_variables` for what a binary value means.
  const tree picture_part =
      takes_parts ? tree{{"type", "image"}} : tree::binary({markup.begin(), markup.end()});
  for (tree& turn : variables.at("messages")) {
    tree& content = turn.at("content");
    if (!content.is_string()) continue;
    std::string_view rest = content.get_ref<const std::string&>();
    tree parts = tree::array();
    const auto add_text = [&](std::string_view text) {
      if (!text.empty()) parts.push_back(takes_parts ? tree{{"type", "text"}, {"text", text}} : tree(text));
    };
    for (std::size_t at = 0; (at = rest.find(picture_mark())) != std::string_view::npos;) {
      add_text(rest.substr(0, at));
      parts.push_back(picture_part);
      rest.remove_prefix(at + picture_mark().size());
    }
    if (parts.empty()) continue;
    add_text(rest);
    content = std::move(parts);
  }
  return variables;
}

}  // namespace strata::detail::chat
