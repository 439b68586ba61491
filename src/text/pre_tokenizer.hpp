#pragma once

#include <functional>
#include <memory>
#include <string_view>
#include <vector>

namespace strata::detail {

class metadata;

/// The tokenizer behaviour that a value of `tokenizer.ggml.pre` implies. A GGUF stores only the name, so the
/// regular expressions and flags must be known here.
struct tokenizer_family {
  std::vector<std::string_view> names;
  /// Regular expressions, applied in order. Each splits every piece from the previous one into its matches
  /// and the gaps between them.
  std::vector<std::string_view> patterns;
  bool normalises = false;  ///< Text is first normalised to Unicode NFC.
  /// A word that is itself in the vocabulary becomes that token without BPE merging.
  bool ignores_merges = false;
  bool adds_bos = false;  ///< The default, if the GGUF has no `tokenizer.ggml.add_bos_token`.
};

/// Splits text into words before BPE. No merge crosses a word boundary.
class pre_tokenizer {
 public:
  using word_handler = std::function<void(std::string_view)>;

  /// Throws unless the file's tokenizer is a BPE of a known family.
  explicit pre_tokenizer(const metadata& keys);
  ~pre_tokenizer();

  const tokenizer_family& family() const { return family_; }

  /// Calls `handle` on each word of `text`, in order. Each byte of invalid UTF-8 is a word of its own.
  void for_each_word(std::string_view text, const word_handler& handle) const;

 private:
  class pattern;
  class cutter;

  const tokenizer_family& family_;
  std::vector<pattern> patterns_;
};

}  // namespace strata::detail
