#include "openai/log_probabilities.hpp"

#include <cmath>
#include <nlohmann/json.hpp>

namespace strata::detail::serve {
namespace {

/// JSON cannot represent minus infinity, so log probabilities are clamped. A NaN stays, and becomes null.
double finite(const scored_token& scored) { return std::max(scored.log_probability, -9999.0F); }

/// A token's text. The model's output layer may have more entries than the vocabulary, and those have none.
std::string_view piece_of(const scored_token& scored, const tokenizer& vocabulary) {
  return std::cmp_less(scored.token, vocabulary.size()) ? vocabulary.piece(scored.token) : "";
}

json entry_of(const scored_token& scored, const tokenizer& vocabulary, bool with_id) {
  const std::string_view piece = piece_of(scored, vocabulary);
  json entry;
  if (with_id) entry["id"] = scored.token;
  entry["token"] = piece;
  entry["logprob"] = finite(scored);
  entry["bytes"] = std::vector<unsigned char>(piece.begin(), piece.end());
  return entry;
}

/// A JSON list of `make(item)` for each of `items`. It copies them, since a long list is serialized later.
template <class Item, class Make>
json list_of(std::span<const Item> items, long_lists& lists, const Make& make) {
  const auto kept = std::make_shared<const std::vector<Item>>(items.begin(), items.end());
  return lists.add(items.size(), [kept, make](std::size_t index) -> json { return make((*kept)[index]); });
}

}  // namespace

std::optional<int> log_probabilities_in(const field& wanted, const field& best) {
  const auto count = static_cast<int>(best.integer(0, most_log_probabilities).value_or(0));
  return wanted.flag().value_or(count > 0) ? std::optional(count) : std::nullopt;
}

json scored_entries(std::span<const token_choice> scores, const tokenizer& vocabulary, long_lists& lists,
                    bool with_ids) {
  return list_of(scores, lists, [vocabulary, with_ids](const token_choice& score) {
    json entry = entry_of(score.chosen, vocabulary, with_ids);
    json& best = entry["top_logprobs"] = json::array();
    for (const scored_token& other : score.best) best.push_back(entry_of(other, vocabulary, with_ids));
    return entry;
  });
}

json scored_columns(std::span<const token_choice> scores, const tokenizer& vocabulary, long_lists& lists,
                    int& characters) {
  std::vector<scored_token> chosen;
  std::vector<int> offsets;
  for (const token_choice& score : scores) {
    chosen.push_back(score.chosen);
    offsets.push_back(characters);
    // An echoed prompt leaves out its BOS token.
    if (std::isnan(score.chosen.log_probability) && score.chosen.token == vocabulary.bos()) continue;
    for (const char byte : piece_of(score.chosen, vocabulary)) characters += (byte & 0xC0) != 0x80;
  }
  json columns;
  columns["tokens"] = list_of<scored_token>(
      chosen, lists, [vocabulary](const scored_token& each) { return piece_of(each, vocabulary); });
  columns["token_logprobs"] = list_of<scored_token>(chosen, lists, &finite);
  columns["text_offset"] = list_of<int>(offsets, lists, [](int offset) { return offset; });
  columns["top_logprobs"] = list_of(scores, lists, [vocabulary](const token_choice& score) {
    if (std::isnan(score.chosen.log_probability)) return json();
    json best = json::object();
    for (const scored_token& other : score.best)
      best.emplace(std::string(piece_of(other, vocabulary)), finite(other));
    return best;
  });
  return columns;
}

}  // namespace strata::detail::serve
