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

void read_embedding(const model_description& model, token_id token, std::byte* out) {
  read_row(model.embedding, token, out);
}

void read_ngram_rows(const model_description& model, std::span<const token_id> history, std::byte* out) {
  for (int head = 0; head < static_cast<int>(model.hash.sizes.size()); ++head)
    read_row(model.ngram_table, ngram_row(model.hash, history, head),
             out + head * model.ngram_table.row_bytes());
}

}  // namespace strata::detail
