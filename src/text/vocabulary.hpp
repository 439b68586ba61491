#pragma once

// A BPE vocabulary, loaded from a GGUF's `tokenizer.ggml.*` keys.

#include <array>
#include <bitset>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "attributed_text.hpp"
#include "strata/core/ids.hpp"

namespace strata::detail {

class metadata;

inline constexpr token_id no_token = -1;

/// The units that BPE starts from.
enum class bpe_units {
  /// Tokens are spelt in GPT-2's alphabet, which has a printable character for each byte: a space is `Ġ`.
  bytes,
  /// As in Gemma 4. Tokens are spelt in UTF-8, with `▁` for a space. A character that has no token falls back
  /// to a token such as `<0xE4>` for each of its bytes.
  characters,
};

bpe_units bpe_units_of(const metadata& keys);

/// Decodes a token as the GGUF spells it, and appends its raw bytes.
void append_token_bytes(std::string& bytes, std::string_view spelling, bpe_units units);

/// A token such as `<|im_end|>` that is matched literally in the text, before pre-tokenization and BPE.
struct special_token {
  std::string_view spelling;
  token_id id = no_token;
  author open_to = author::program;  ///< The least trusted author whose text may produce it.
};

/// Maps token ids to bytes and back, and knows the special tokens. An ordinary token is one that is neither
/// special nor padding.
class vocabulary {
 public:
  static constexpr std::size_t max_tokens = std::size_t{1} << 22;
  static constexpr std::size_t max_special_bytes = 256;

  explicit vocabulary(const metadata& keys);
  vocabulary(const vocabulary&) = delete;
  vocabulary& operator=(const vocabulary&) = delete;

  std::size_t size() const { return offsets_.size() - 1; }
  bool contains(std::int64_t id) const { return id >= 0 && static_cast<std::size_t>(id) < size(); }
  bool is_ordinary(token_id id) const { return contains(id) && ordinary_[id]; }
  std::string_view piece(token_id id) const {
    return {bytes_.data() + offsets_[id], offsets_[id + 1] - offsets_[id]};
  }

  bpe_units units() const { return units_; }

  /// The ordinary token with these bytes, or `no_token`. It never returns a fallback token such as `<0x41>`.
  token_id find(std::string_view bytes) const;
  /// The token for a single byte, which may be a fallback token, or `no_token`.
  token_id token_of(char byte) const { return byte_tokens_[static_cast<unsigned char>(byte)]; }

  /// Whether any special token starts with this byte, which is much quicker to ask than `special_at`.
  bool starts_special(char byte) const { return special_starts_[static_cast<unsigned char>(byte)]; }
  /// Returns the longest special token that starts at byte `first` and that the authors of its bytes may
  /// produce, or null.
  const special_token* special_at(const attributed_text& text, std::size_t first) const;

  std::span<const special_token> specials() const { return specials_; }

  /// Each returns the token that the GGUF designates for that role, or `no_token`.
  token_id bos() const { return bos_; }
  token_id eos() const { return eos_; }
  token_id padding() const { return padding_; }
  token_id unknown() const { return unknown_; }
  std::span<const token_id> stop_tokens() const { return stop_tokens_; }

 private:
  /// An entry in the hash table `index_`. The fingerprint, eight bits of the hash, avoids most string
  /// comparisons.
  struct slot {
    token_id token : 24 = no_token;
    std::uint32_t fingerprint : 8 = 0;
  };

  void read_pieces(std::span<const std::string> spellings, std::span<const std::int64_t> types);
  void index_ordinary_tokens(std::span<const std::int64_t> types);
  void list_special_tokens(const metadata& keys, std::span<const std::int64_t> types);
  void read_special_ids(const metadata& keys);
  void list_stop_tokens(std::vector<token_id> named);
  std::size_t slot_of(std::string_view bytes, std::size_t hash) const;

  bpe_units units_;
  std::string bytes_;                 ///< The bytes of all tokens, concatenated.
  std::vector<std::size_t> offsets_;  ///< Each token's offset in `bytes_`, and finally the total size.
  std::vector<bool> ordinary_;
  std::vector<slot> index_;              ///< Hash table from bytes to ordinary token, with linear probing.
  std::vector<special_token> specials_;  ///< Sorted by spelling.
  std::bitset<256> special_starts_;
  std::array<token_id, 256> byte_tokens_{};
  std::vector<token_id> stop_tokens_;
  token_id bos_ = no_token;
  token_id eos_ = no_token;
  token_id padding_ = no_token;
  token_id unknown_ = no_token;
};

}  // namespace strata::detail
