#pragma once

#include <functional>
#include <memory>
#include <string_view>
#include <vector>

namespace strata::detail {

class metadata;

/// What `tokenizer.ggml.pre` stands for: the habits of a model's own tokenizer that a GGUF does not record.
struct tokenizer_family {
  std::string_view name;
  /// Each cuts the pieces that the one before left into its matches and the gaps between them.
  std::vector<std::string_view> patterns;
  bool normalises = false;      ///< Text is put in NFC first.
  bool ignores_merges = false;  ///< A word that is a token is taken whole.
  bool adds_bos = false;        ///< Unless the file says otherwise.
};

/// Cuts text into words, across which no merge reaches.
class pre_tokenizer {
 public:
  using word_handler = std::function<void(std::string_view)>;

  /// Throws unless the file's tokenizer is a byte-level BPE of a known family.
  explicit pre_tokenizer(const metadata& keys);
  ~pre_tokenizer();

  const tokenizer_family& family() const { return family_; }

  /// Hands over the words of any bytes, in order. A byte that is not UTF-8 is a word of its own.
  void for_each_word(std::string_view text, const word_handler& handle) const;

 private:
  class pattern;
  class cutter;

  const tokenizer_family& family_;
  std::vector<pattern> patterns_;
};

}  // namespace strata::detail
