#include "embeddings/embedding_format.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "strata/chat/prompt.hpp"

namespace strata::detail::serve {
namespace {

/// Returns the token that the key `id` names, if the key `flag` says to add it.
std::optional<token_id> token_to_add(const metadata& keys, std::string_view flag, std::string_view id) {
  if (!keys.flag(flag, false) || !keys.contains(id)) return std::nullopt;
  return static_cast<token_id>(keys.integer(id));
}

/// Replaces the placeholders in one pass, so that a query which spells one is left as it is.
std::string with_pair(std::string_view pattern, std::string_view query, std::string_view document) {
  constexpr std::string_view query_mark = "{query}", document_mark = "{document}";
  std::string filled;
  while (!pattern.empty()) {
    if (pattern.starts_with(query_mark)) {
      filled += query;
      pattern.remove_prefix(query_mark.size());
    } else if (pattern.starts_with(document_mark)) {
      filled += document;
      pattern.remove_prefix(document_mark.size());
    } else {
      filled += pattern.front();
      pattern.remove_prefix(1);
    }
  }
  return filled;
}

}  // namespace

embedding_format::embedding_format(const model_description& model, tokenizer vocabulary)
    : vocabulary_(std::move(vocabulary)),
      pooling_(pooling_of(model)),
      dimensions_(model.shape.streams.width),
      classifier_(read_classifier(model)) {
  if (pooling_ == pooling_type::none) return;
  const metadata& keys = model.files.front()->keys();
  eos_ = token_to_add(keys, "tokenizer.ggml.add_eos_token", "tokenizer.ggml.eos_token_id");
  if (const std::string_view source = keys.text("tokenizer.chat_template.rerank", ""); !source.empty()) {
    split_template(source);
  } else {
    // The key's name is misspelt in the GGUF format.
    const auto separator =
        token_to_add(keys, "tokenizer.ggml.add_sep_token", "tokenizer.ggml.seperator_token_id");
    template_ = {{"", vocabulary_.bos()}, {"{query}", eos_}, {"", separator}, {"{document}", eos_}};
  }
}

void embedding_format::split_template(std::string_view source) {
  template_.emplace_back();
  for (const token_id token : vocabulary_.encode(source)) {
    const std::string_view piece = vocabulary_.piece(token);
    if (vocabulary_.encode(piece) == vocabulary_.encode(piece, special_tokens::as_text)) {
      template_.back().text += piece;
    } else {
      template_.back().special = token;
      template_.emplace_back();
    }
  }
}

embedding_input embedding_format::text_tokens(std::string_view text, std::optional<int> most) const {
  // Of a long text, tokenize only a start that has tokens to spare, since those at a cut may differ.
  constexpr std::size_t spare_tokens = 256;
  const std::size_t enough = most ? *most + spare_tokens : text.size() + 1;
  std::vector<token_id> tokens;
  for (std::size_t bytes = 8 * enough;; bytes *= 2) {
    tokens = chat::raw_prompt(text.substr(0, bytes), vocabulary_);
    if (bytes >= text.size() || tokens.size() >= enough) break;
  }
  const std::size_t room = most ? *most - (eos_ ? 1 : 0) : tokens.size();
  const bool is_truncated = tokens.size() > room;
  if (is_truncated) tokens.resize(room);
  if (eos_) tokens.push_back(*eos_);
  return {std::move(tokens), is_truncated};
}

std::vector<token_id> embedding_format::pair_tokens(std::string_view query, std::string_view document) const {
  std::vector<token_id> tokens;
  for (const template_part& part : template_) {
    const std::vector<token_id> run =
        vocabulary_.encode(with_pair(part.text, query, document), special_tokens::as_text);
    tokens.insert(tokens.end(), run.begin(), run.end());
    if (part.special) tokens.push_back(*part.special);
  }
  return tokens;
}

double embedding_format::relevance(std::span<const float> pooled) const {
  const auto logit = [&](const std::vector<float>& row) {
    return std::inner_product(row.begin(), row.end(), pooled.begin(), 0.0);
  };
  const double first = logit(classifier_.front());
  if (classifier_.size() == 1) return first;
  double odds = 0;
  for (const std::vector<float>& row : classifier_) odds += std::exp(logit(row) - first);
  return 1 / odds;
}

}  // namespace strata::detail::serve
