#pragma once

// How texts become the tokens of an embedding model or a reranker, and how its vectors become results.

#include "strata/model/pooling.hpp"
#include "strata/text/tokenizer.hpp"

namespace strata::detail::serve {

struct embedding_input {
  std::vector<token_id> tokens;
  bool is_truncated = false;
};

/// What a model's file says about embeddings. Any model has one, and `pooling()` is `none` for a chat model.
/// It keeps no reference to the description, and any number of threads may use it.
class embedding_format {
 public:
  embedding_format(const model_description& model, tokenizer vocabulary);

  pooling_type pooling() const { return pooling_; }
  /// Whether the model gives embeddings, and whether it is a reranker.
  bool embeds() const { return pooling_ != pooling_type::none && pooling_ != pooling_type::rank; }
  bool reranks() const { return !classifier_.empty(); }
  int dimensions() const { return dimensions_; }

  /// Tokenizes a text as a raw prompt, and adds the EOS token if the file asks for one. If that makes more
  /// than `most` tokens, the text's end is cut off.
  embedding_input text_tokens(std::string_view text, std::optional<int> most) const;
  /// Returns a reranker's prompt. Nothing in the query or the document becomes a special token.
  std::vector<token_id> pair_tokens(std::string_view query, std::string_view document) const;

  /// Returns the probability of the classifier's first label or, if that is its only one, the label's logit.
  double relevance(std::span<const float> pooled) const;

 private:
  /// A part of the rerank template: text with placeholders, and the special token that follows it.
  struct template_part {
    std::string text;
    std::optional<token_id> special;
  };

  void split_template(std::string_view source);

  tokenizer vocabulary_;
  pooling_type pooling_;
  int dimensions_;
  std::optional<token_id> eos_;
  std::vector<template_part> template_;
  std::vector<std::vector<float>> classifier_;
};

}  // namespace strata::detail::serve
