#include "strata/text/tokenizer.hpp"

#include <algorithm>

#include "strata/core/fail.hpp"
#include "strata/text/detokenizer.hpp"
#include "text_encoder.hpp"

namespace strata {

tokenizer::tokenizer(const detail::metadata& keys) : encoder_(std::make_shared<detail::text_encoder>(keys)) {}

std::vector<token_id> tokenizer::encode(std::string_view text, special_tokens specials) const {
  const auto by = specials == special_tokens::parse ? detail::author::program : detail::author::user;
  return encoder_->encode(detail::attributed_text(std::string(text), by));
}

std::string tokenizer::decode(std::span<const token_id> tokens) const {
  detokenizer stream(*this);
  std::string text;
  for (const token_id token : tokens) text += stream.push(token);
  return text += stream.finish();
}

std::string_view tokenizer::piece(token_id token) const {
  if (!encoder_->tokens().contains(token)) {
    detail::fail("token {} is not in the vocabulary; use ids from 0 to {}", token, size() - 1);
  }
  return encoder_->tokens().piece(token);
}

std::optional<token_id> tokenizer::bos() const {
  return encoder_->adds_bos() ? std::optional(encoder_->tokens().bos()) : std::nullopt;
}

std::optional<token_id> tokenizer::eos() const {
  const token_id token = encoder_->tokens().eos();
  return token != detail::no_token ? std::optional(token) : std::nullopt;
}

std::span<const token_id> tokenizer::stop_tokens() const { return encoder_->tokens().stop_tokens(); }

bool tokenizer::ends_reply(token_id token) const {
  const auto stops = stop_tokens();
  return std::binary_search(stops.begin(), stops.end(), token);
}

std::size_t tokenizer::size() const { return encoder_->tokens().size(); }

}  // namespace strata
