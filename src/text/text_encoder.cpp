#include "text_encoder.hpp"

#include "strata/core/fail.hpp"
#include "strata/gguf/metadata.hpp"

namespace strata::detail {

text_encoder::text_encoder(const metadata& keys)
    : words_(keys),
      tokens_(keys),
      merges_(keys, tokens_),
      fill_in_(keys, tokens_),
      adds_bos_(tokens_.bos() != no_token &&
                keys.flag("tokenizer.ggml.add_bos_token", words_.family().adds_bos)) {}

std::vector<token_id> text_encoder::encode(const attributed_text& text) const {
  if (text.size() > max_text_bytes) {
    fail("a text of {} is over the tokenizer's limit of {}; split it", format_bytes(text.size()),
         format_bytes(max_text_bytes));
  }
  std::vector<token_id> out;
  byte_pair_merger merger(merges_);
  // If another thread is using the word cache, do without it rather than wait.
  const std::unique_lock cache_lock(cache_mutex_, std::try_to_lock);
  const pre_tokenizer::word_handler encode_word = [&](std::string_view word) {
    const token_id whole = words_.family().ignores_merges ? tokens_.find(word) : no_token;
    if (whole != no_token) return out.push_back(whole);
    const auto merge = [&] { merger.append_tokens(word, out); };
    cache_lock ? cache_.append_tokens(word, out, merge) : merge();
  };

  const std::string_view bytes = text.view();
  std::size_t encoded = 0;
  for (std::size_t at = 0; at < bytes.size();) {
    const special_token* special = tokens_.special_at(text, at);
    if (special == nullptr) {
      ++at;
      continue;
    }
    words_.for_each_word(bytes.substr(encoded, at - encoded), encode_word);
    out.push_back(special->id);
    at += special->spelling.size();
    encoded = at;
  }
  words_.for_each_word(bytes.substr(encoded), encode_word);
  return out;
}

}  // namespace strata::detail
