#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "strata/core/ids.hpp"

namespace strata {

namespace detail {
class fill_in_format;
class metadata;
class text_encoder;
class token_trie;
}  // namespace detail

/// Whether text such as `<|im_end|>` or `<think>` becomes that special token or is tokenized as plain text.
enum class special_tokens { parse, as_text };

/// A model's BPE tokenizer: byte-level, or Gemma 4's over characters. Immutable, so any number of threads may
/// use one; copies share their tables.
class tokenizer {
 public:
  /// Reads the `tokenizer.ggml.*` keys, and keeps no reference to them. Throws `error` if they are damaged,
  /// if the model is neither `gpt2` nor `gemma4`, or if a `gpt2` model's pre-tokenizer is unknown.
  explicit tokenizer(const detail::metadata& keys);

  /// Tokenizes any bytes, valid UTF-8 or not, in O(n log n). It never adds a BOS token. A byte that has no
  /// token in the vocabulary is dropped.
  std::vector<token_id> encode(std::string_view text, special_tokens specials = special_tokens::parse) const;

  /// The tokens' text as valid UTF-8: exactly what a `detokenizer` would stream.
  std::string decode(std::span<const token_id> tokens) const;

  /// Returns a token's raw bytes, which may be only part of a UTF-8 character. For a special token that is
  /// its text, and for a padding token it is empty. Throws `error` if there is no such token.
  std::string_view piece(token_id token) const;

  /// The BOS token to put before a raw prompt, if the model expects one. Chat templates insert their own.
  std::optional<token_id> bos() const;

  /// The EOS token that the file names, if any. It is among `stop_tokens`.
  std::optional<token_id> eos() const;

  /// The tokens that end a reply, in ascending order.
  std::span<const token_id> stop_tokens() const;
  bool ends_reply(token_id token) const;

  /// The number of tokens, padding included.
  std::size_t size() const;

 private:
  friend class chat_template;
  friend class detail::fill_in_format;
  friend class detail::token_trie;

  std::shared_ptr<const detail::text_encoder> encoder_;
};

}  // namespace strata
