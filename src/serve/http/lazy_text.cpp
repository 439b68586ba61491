#include "strata/serve/http/lazy_text.hpp"

namespace strata::detail::serve {

void lazy_text::append(std::string text) {
  if (text.empty()) return;
  ready_bytes_ += text.size();
  if (std::string* last = empty() ? nullptr : std::get_if<std::string>(&parts_.back())) {
    *last += text;
  } else {
    parts_.emplace_back(std::move(text));
  }
}

void lazy_text::splice(lazy_text more) {
  for (auto& part : more.parts_) std::visit([this](auto& held) { append(std::move(held)); }, part);
}

std::string lazy_text::take() {
  if (empty()) return {};
  std::string piece;
  if (std::string* text = std::get_if<std::string>(&parts_.front())) {
    piece = std::move(*text);
    ready_bytes_ -= piece.size();
  } else if (piece = std::get<source>(parts_.front())(); !piece.empty()) {
    return piece;
  }
  parts_.pop_front();
  return piece;
}

}  // namespace strata::detail::serve
