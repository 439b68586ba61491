#include "strata/model/lookups.hpp"

namespace strata::detail {
namespace {

void read_row(const lookup_table& table, std::uint64_t row, std::byte* out) {
  table.file->read(*table.tensor, row * table.row_bytes(), {out, table.row_bytes()});
}

}  // namespace

std::uint64_t ngram_row(const ngram_hash& hash, std::span<const token_id> history, int head) {
  const std::size_t order = 2 + head / hash.heads_per_order;
  std::uint64_t mixed = 0;
  bool cut = false;  // An earlier end of text, or the start, hides all that lies before it.
  for (std::size_t back = 0; back < order; ++back) {
    cut =
        cut || back >= history.size() || (back > 0 && history[history.size() - 1 - back] == hash.end_of_text);
    const token_id token = cut ? hash.end_of_text : history[history.size() - 1 - back];
    mixed ^= static_cast<std::uint64_t>(token) * hash.multipliers[back];
  }
  return hash.offsets[head] + mixed % hash.sizes[head];
}

token_lookups::token_lookups(const model_description& model, task_runner for_each)
    : model_(model), for_each_(std::move(for_each)) {}

void token_lookups::announce(std::span<const token_id> /*text*/, int /*rows*/) {}

void token_lookups::read_embeddings(std::span<const token_id> tokens, std::byte* out) {
  for_each_(static_cast<int>(tokens.size()),
            [&](int row) { read_row(model_.embedding, tokens[row], out + row * embedding_bytes(model_)); });
}

void token_lookups::read_ngram_rows(std::span<const token_id> text, int rows, std::byte* out) {
  const auto heads = static_cast<int>(model_.hash.sizes.size());
  for_each_(rows * heads, [&](int task) {
    const auto history = text.first(text.size() - rows + task / heads + 1);
    read_row(model_.ngram_table, ngram_row(model_.hash, history, task % heads),
             out + task * model_.ngram_table.row_bytes());
  });
}

}  // namespace strata::detail
