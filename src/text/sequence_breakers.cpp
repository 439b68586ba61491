#include "strata/text/sequence_breakers.hpp"

namespace strata::detail {

std::vector<std::vector<token_id>> breaker_sequences(std::span<const std::string> texts,
                                                     const tokenizer& vocabulary) {
  constexpr std::size_t most_bytes = 40;
  std::vector<std::vector<token_id>> sequences;
  for (const std::string_view whole : texts) {
    const std::string_view text = whole.substr(0, most_bytes);
    if (text.empty()) continue;
    // `rests[n]` is the tokens of the text after its first n bytes.
    std::vector<std::vector<token_id>> rests(text.size() + 1);
    for (std::size_t used = 1; used < text.size(); ++used)
      rests[used] = vocabulary.encode(text.substr(used), special_tokens::as_text);
    for (token_id token = 0; token < std::ssize(vocabulary); ++token) {
      const std::string_view piece = vocabulary.piece(token);
      for (std::size_t at = piece.find(text[0]); at != std::string_view::npos;
           at = piece.find(text[0], at + 1)) {
        const std::string_view start = piece.substr(at, text.size());
        if (!text.starts_with(start)) continue;
        std::vector<token_id>& sequence = sequences.emplace_back(rests[start.size()]);
        sequence.insert(sequence.begin(), token);
        if (start == text) break;
      }
    }
  }
  return sequences;
}

}  // namespace strata::detail
