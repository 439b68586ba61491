#include "vocabulary.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <optional>
#include <tuple>
#include <utility>

#include "strata/core/fail.hpp"
#include "strata/gguf/metadata.hpp"

namespace strata::detail {
namespace {

/// The values of `tokenizer.ggml.token_type`.
enum token_type : std::int64_t {
  normal = 1,
  unknown = 2,
  control = 3,
  user_defined = 4,
  unused = 5,
  fallback = 6
};

/// A GGUF names one EOS token, but generation also stops on any of these that the vocabulary has.
constexpr auto end_spellings = std::to_array<std::string_view>(
    {"<|im_end|>", "<|endoftext|>", "<|end_of_text|>", "<|eot_id|>", "<|eom_id|>", "<|end|>", "<|return|>",
     "<|call|>", "<eos>", "<turn|>", "<|tool_response>", "<|observation|>"});

/// Control tokens that a model generates inside a reply. They are treated like user-defined tokens such as
/// `<tool_call>`.
constexpr std::array<std::string_view, 2> reply_spellings = {"<|tool_call|>", "<|python_tag|>"};

/// Maps each character of GPT-2's alphabet to its byte. Printable bytes stand for themselves, and the other
/// 68 are represented, in order, by U+0100 onwards.
constexpr auto byte_of_character = [] {
  std::array<std::int16_t, 256 + 68> bytes{};
  std::size_t next = 256;
  for (std::int16_t byte = 0; byte < 256; ++byte) {
    const bool printable = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    bytes[byte] = printable ? byte : std::int16_t{-1};
    if (!printable) bytes[next++] = byte;
  }
  return bytes;
}();

std::size_t hash_of(std::string_view bytes) { return std::hash<std::string_view>{}(bytes); }

std::uint8_t fingerprint_of(std::size_t hash) { return static_cast<std::uint8_t>(hash >> 24); }

bool is_special(std::int64_t type) { return type == unknown || type == control || type == user_defined; }

bool is_among(std::span<const std::string_view> spellings, std::string_view spelling) {
  return std::find(spellings.begin(), spellings.end(), spelling) != spellings.end();
}

author open_to(std::string_view spelling, std::int64_t type) {
  // Some vocabularies have runs of white space as added tokens. Those are not markup, so any text may produce
  // them.
  if (spelling.find_first_not_of(" \t\r\n") == std::string_view::npos) return author::user;
  const bool inside_reply = type == user_defined || is_among(reply_spellings, spelling);
  return inside_reply && !is_among(end_spellings, spelling) ? author::assistant : author::program;
}

/// The byte that a fallback token such as `<0xE4>` stands for.
std::optional<char> fallback_byte(std::string_view spelling) {
  if (spelling.size() != 6 || !spelling.starts_with("<0x")) return std::nullopt;
  unsigned char byte = 0;
  const char* end = std::from_chars(&spelling[3], &spelling[5], byte, 16).ptr;
  return end == &spelling[5] ? std::optional(static_cast<char>(byte)) : std::nullopt;
}

void append_with_spaces(std::string& bytes, std::string_view spelling) {
  constexpr std::string_view space = "\xE2\x96\x81";  // U+2581
  for (std::size_t at = 0; (at = spelling.find(space)) != std::string_view::npos;) {
    bytes.append(spelling.substr(0, at)) += ' ';
    spelling.remove_prefix(at + space.size());
  }
  bytes += spelling;
}

}  // namespace

bpe_units bpe_units_of(const metadata& keys) {
  return keys.text("tokenizer.ggml.model", "") == "gemma4" ? bpe_units::characters : bpe_units::bytes;
}

void append_token_bytes(std::string& bytes, std::string_view spelling, bpe_units units) {
  if (units == bpe_units::characters) return append_with_spaces(bytes, spelling);
  // GPT-2's alphabet ends at U+0143, so each of its characters is one or two bytes of UTF-8. Any other
  // character is copied unchanged.
  for (std::size_t at = 0; at < spelling.size(); ++at) {
    char byte = spelling[at];
    if ((byte & 0xE0) == 0xC0 && at + 1 < spelling.size()) {
      const std::size_t code = (byte & 0x1FU) << 6 | (spelling[at + 1] & 0x3FU);
      if (code < byte_of_character.size() && byte_of_character[code] >= 0) {
        byte = static_cast<char>(byte_of_character[code]);
        ++at;
      }
    }
    bytes += byte;
  }
}

vocabulary::vocabulary(const metadata& keys) : units_(bpe_units_of(keys)) {
  const auto spellings = keys.texts("tokenizer.ggml.tokens");
  if (spellings.empty() || spellings.size() > max_tokens) {
    fail("{} has {} tokens, not 1 to {}; download or convert the model again", keys.origin(),
         spellings.size(), max_tokens);
  }
  std::vector<std::int64_t> types(spellings.size(), normal);
  if (keys.contains("tokenizer.ggml.token_type")) {
    const auto given = keys.integers("tokenizer.ggml.token_type");
    types.assign(given.begin(), given.end());
  }
  if (types.size() != spellings.size()) {
    fail("{} has {} tokens but {} token types; download or convert the model again", keys.origin(),
         spellings.size(), types.size());
  }
  // Some published files of Gemma 4 type `<eos>` as an ordinary token.
  if (units_ == bpe_units::characters) {
    for (std::size_t id = 0; id < types.size(); ++id)
      if (is_among(end_spellings, spellings[id])) types[id] = control;
  }
  read_pieces(spellings, types);
  index_ordinary_tokens(types);
  if (units_ == bpe_units::characters && std::ranges::count(byte_tokens_, no_token) > 0)
    fail("{} lacks a token for some byte; download or convert the model again", keys.origin());
  list_special_tokens(keys, types);
  read_special_ids(keys);
}

void vocabulary::read_pieces(std::span<const std::string> spellings, std::span<const std::int64_t> types) {
  offsets_.reserve(spellings.size() + 1);
  offsets_.push_back(0);
  for (std::size_t id = 0; id < spellings.size(); ++id) {
    if (is_special(types[id])) {
      bytes_ += spellings[id];
    } else if (const auto byte = types[id] == fallback ? fallback_byte(spellings[id]) : std::nullopt) {
      bytes_ += *byte;
    } else if (types[id] != unused) {
      append_token_bytes(bytes_, spellings[id], units_);
    }
    offsets_.push_back(bytes_.size());
  }
}

void vocabulary::index_ordinary_tokens(std::span<const std::int64_t> types) {
  // Compute all the hashes first, so that the CPU can overlap the cache misses of the insertions.
  std::vector<std::size_t> hashes(size());
  for (token_id id = 0; contains(id); ++id) hashes[id] = hash_of(piece(id));
  index_.resize(std::bit_ceil(2 * size()));
  ordinary_.resize(size());
  byte_tokens_.fill(no_token);
  for (token_id id = 0; contains(id); ++id) {
    if (is_special(types[id]) || piece(id).empty()) continue;
    ordinary_[id] = true;
    const bool is_fallback = types[id] == fallback && piece(id).size() == 1;
    if (!is_fallback) index_[slot_of(piece(id), hashes[id])] = {id, fingerprint_of(hashes[id])};
    token_id& of_byte = byte_tokens_[static_cast<unsigned char>(piece(id).front())];
    if (piece(id).size() == 1 && (!is_fallback || of_byte == no_token)) of_byte = id;
  }
}

void vocabulary::list_special_tokens(const metadata& keys, std::span<const std::int64_t> types) {
  for (token_id id = 0; contains(id); ++id) {
    if (!is_special(types[id]) || piece(id).empty()) continue;
    if (piece(id).size() > max_special_bytes) {
      fail("{}: special token {} is longer than {} bytes; download or convert the model again", keys.origin(),
           id, max_special_bytes);
    }
    specials_.push_back({piece(id), id, open_to(piece(id), types[id])});
    special_starts_.set(static_cast<unsigned char>(piece(id).front()));
  }
  std::sort(specials_.begin(), specials_.end(), [](const auto& a, const auto& b) {
    return std::tie(a.spelling, a.id) < std::tie(b.spelling, b.id);
  });
}

void vocabulary::read_special_ids(const metadata& keys) {
  const auto token_for = [&](std::string_view purpose) {
    const std::string key = fmt::format("tokenizer.ggml.{}_token_id", purpose);
    if (!keys.contains(key)) return no_token;
    const std::int64_t id = keys.integer(key);
    if (!contains(id)) {
      fail("{}: {} is {}, but there are only {} tokens; download or convert the model again", keys.origin(),
           key, id, size());
    }
    return static_cast<token_id>(id);
  };
  bos_ = token_for("bos");
  eos_ = token_for("eos");
  padding_ = token_for("padding");
  unknown_ = token_for("unknown");

  list_stop_tokens({eos_, token_for("eot"), token_for("eom")});
}

void vocabulary::list_stop_tokens(std::vector<token_id> named) {
  const auto special_spelt = [&](std::string_view spelling) {
    const auto found = std::ranges::find(specials_, spelling, &special_token::spelling);
    return found == specials_.end() ? no_token : found->id;
  };
  stop_tokens_ = std::move(named);
  for (const special_token& special : specials_) {
    if (is_among(end_spellings, special.spelling)) stop_tokens_.push_back(special.id);
  }
  // GLM's turns have no closing token, so its reply ends where the next turn would open.
  if (special_spelt("<|observation|>") != no_token) stop_tokens_.push_back(special_spelt("<|user|>"));
  // A reply in Harmony has several messages, and `<|end|>` only separates them.
  if (special_spelt("<|return|>") != no_token) std::erase(stop_tokens_, special_spelt("<|end|>"));
  std::erase(stop_tokens_, no_token);
  std::sort(stop_tokens_.begin(), stop_tokens_.end());
  stop_tokens_.erase(std::unique(stop_tokens_.begin(), stop_tokens_.end()), stop_tokens_.end());
}

std::size_t vocabulary::slot_of(std::string_view bytes, std::size_t hash) const {
  const std::size_t mask = index_.size() - 1;
  for (std::size_t at = hash & mask;; at = (at + 1) & mask) {
    const slot held = index_[at];
    if (held.token == no_token || (held.fingerprint == fingerprint_of(hash) && piece(held.token) == bytes))
      return at;
  }
}

token_id vocabulary::find(std::string_view bytes) const {
  return index_[slot_of(bytes, hash_of(bytes))].token;
}

const special_token* vocabulary::special_at(const attributed_text& text, std::size_t first) const {
  const std::string_view bytes = text.view().substr(first);
  const special_token* longest = nullptr;
  auto low = specials_.begin();
  auto high = specials_.end();
  // Narrow [low, high) one byte at a time. It holds the special tokens that match the next `depth` bytes of
  // the text, the shortest first.
  for (std::size_t depth = 0; depth < bytes.size() && low != high; ++depth) {
    const int wanted = static_cast<unsigned char>(bytes[depth]);
    const auto next_byte = [&](const special_token& special) {
      return depth < special.spelling.size() ? static_cast<unsigned char>(special.spelling[depth]) : -1;
    };
    low = std::partition_point(low, high, [&](const auto& special) { return next_byte(special) < wanted; });
    high = std::partition_point(low, high, [&](const auto& special) { return next_byte(special) == wanted; });
    const bool spelt = low != high && low->spelling.size() == depth + 1;
    if (spelt && text.author_of(first, depth + 1) <= low->open_to) longest = &*low;
  }
  return longest;
}

}  // namespace strata::detail
