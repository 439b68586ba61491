#pragma once

#include <bitset>
#include <mutex>
#include <vector>

#include "attributed_text.hpp"
#include "byte_pair_merger.hpp"
#include "pre_tokenizer.hpp"
#include "strata/core/sizes.hpp"
#include "strata/text/fill_in.hpp"
#include "vocabulary.hpp"
#include "word_cache.hpp"

namespace strata::detail {

/// The tokenizer's encoding pipeline: it splits off special tokens, pre-tokenizes the rest into words, and
/// applies BPE merges to each word.
class text_encoder {
 public:
  static constexpr std::size_t max_text_bytes = 256 * mib;

  explicit text_encoder(const metadata& keys);

  /// A special token is recognised only if the author of each of its bytes is trusted to produce it (see
  /// `special_token::open_to`).
  std::vector<token_id> encode(const attributed_text& text) const;

  const vocabulary& tokens() const { return tokens_; }
  const fill_in_format& fill_in() const { return fill_in_; }
  bool adds_bos() const { return adds_bos_; }

 private:
  void for_each_word(std::string_view text, const pre_tokenizer::word_handler& handle) const;

  pre_tokenizer words_;
  vocabulary tokens_;
  merge_table merges_;
  fill_in_format fill_in_;
  bool adds_bos_;
  /// For a BPE over characters: the pairs of bytes that are adjacent in some token.
  std::bitset<std::size_t{1} << 16> joinable_;
  mutable std::mutex cache_mutex_;
  mutable word_cache cache_;
};

}  // namespace strata::detail
