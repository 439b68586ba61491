#include "text_encoder.hpp"

#include "strata/core/fail.hpp"
#include "strata/gguf/metadata.hpp"

namespace strata::detail {
namespace {

std::size_t pair_before(std::string_view bytes, std::size_t at) {
  return std::size_t{static_cast<unsigned char>(bytes[at - 1])} << 8 | static_cast<unsigned char>(bytes[at]);
}

}  // namespace

text_encoder::text_encoder(const metadata& keys)
    : words_(keys),
      tokens_(keys),
      merges_(keys, tokens_),
      fill_in_(keys, tokens_),
      adds_bos_(tokens_.bos() != no_token &&
                keys.flag("tokenizer.ggml.add_bos_token", words_.family().adds_bos)) {
  if (tokens_.units() == bpe_units::bytes) return;
  for (token_id id = 0; tokens_.contains(id); ++id) {
    const std::string_view piece = tokens_.is_ordinary(id) ? tokens_.piece(id) : "";
    for (std::size_t at = 1; at < piece.size(); ++at) joinable_.set(pair_before(piece, at));
  }
}

// A BPE over characters has no pre-tokenizer. But no merge can join two bytes that no token has side by side,
// so cutting there changes nothing, and gives the word cache words to work with.
void text_encoder::for_each_word(std::string_view text, const pre_tokenizer::word_handler& handle) const {
  if (tokens_.units() == bpe_units::bytes) return words_.for_each_word(text, handle);
  std::string spaced;  // The model's own tokenizer does not tell U+2581 from a space.
  append_token_bytes(spaced, text, bpe_units::characters);
  for (std::size_t start = 0, end = 1; start < spaced.size(); start = end++) {
    while (end < spaced.size() && joinable_[pair_before(spaced, end)]) ++end;
    handle(std::string_view(spaced).substr(start, end - start));
  }
}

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
    const special_token* special = tokens_.starts_special(bytes[at]) ? tokens_.special_at(text, at) : nullptr;
    if (special == nullptr) {
      ++at;
      continue;
    }
    for_each_word(bytes.substr(encoded, at - encoded), encode_word);
    out.push_back(special->id);
    at += special->spelling.size();
    encoded = at;
  }
  for_each_word(bytes.substr(encoded), encode_word);
  return out;
}

}  // namespace strata::detail
