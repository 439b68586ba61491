#pragma once

#include <string>
#include <vector>

#include "strata/gguf/metadata.hpp"
#include "strata/text/tokenizer.hpp"

namespace strata::test {

/// The keys of the small BPE in text/families.json, for the pre-tokenizer `family`. After its ordinary
/// tokens come `<|begin|>` (BOS), `<|im_start|>`, `<|im_end|>` (EOS), `<|endoftext|>`, `<|user|>` and
/// `<|tool_call|>` as control tokens; `<think>`, `</think>`, `<think>!` and three tabs as user-defined
/// ones; and one of padding.
detail::metadata::entries small_vocabulary_keys(const std::string& family = "qwen35");

inline tokenizer tokenizer_from(const detail::metadata::entries& keys) {
  return tokenizer(detail::metadata("small.gguf", keys));
}

inline tokenizer small_tokenizer(const std::string& family = "qwen35") {
  return tokenizer_from(small_vocabulary_keys(family));
}

/// The first token with these bytes.
token_id token_spelt(const tokenizer& vocabulary, std::string_view bytes);

}  // namespace strata::test
