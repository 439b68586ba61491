#include "strata/model/lookups.hpp"

#include "strata/model/vision/picture_keys.hpp"

namespace strata::detail {
namespace {

constexpr std::size_t embedding_cache_bytes = 32 * mib;
constexpr std::size_t ngram_cache_bytes = 64 * mib;

row_layout layout_of(const lookup_table& table) {
  const tensor_info& tensor = *table.tensor;
  return {&table.file->shard(tensor.shard), tensor.offset, tensor.bytes / table.row_bytes(),
          table.row_bytes()};
}

}  // namespace

std::uint64_t ngram_row(const ngram_hash& hash, std::span<const token_id> history, int head, token_id pad) {
  const std::size_t order = 2 + head / hash.heads_per_order;
  std::uint64_t mixed = 0;
  // An n-gram does not reach back past an end-of-text token or the start of the text: from there on, every
  // position counts as end-of-text.
  bool cut = false;
  for (std::size_t back = 0; back < order; ++back) {
    cut =
        cut || back >= history.size() || (back > 0 && history[history.size() - 1 - back] == hash.end_of_text);
    const token_id token = cut ? hash.end_of_text : history[history.size() - 1 - back];
    mixed ^= static_cast<std::uint64_t>(is_picture_key(token) ? pad : token) * hash.multipliers[back];
  }
  return hash.offsets[head] + mixed % hash.sizes[head];
}

token_lookups::token_lookups(const model_description& model, table_io ngram_io, task_runner for_each)
    : model_(model),
      pad_(model.vision ? model.vision->pad_token : 0),
      embeddings_(
          row_table::open(layout_of(model.embedding), table_io::automatic, embedding_cache_bytes, for_each)) {
  if (model.ngram_table.tensor)
    ngrams_ = row_table::open(layout_of(model.ngram_table), ngram_io, ngram_cache_bytes, std::move(for_each));
}

std::span<const std::uint64_t> token_lookups::ngram_rows(std::span<const token_id> text, int rows) {
  rows_.clear();
  for (std::size_t end = text.size() - rows + 1; end <= text.size(); ++end)
    for (int head = 0; head < std::ssize(model_.hash.sizes); ++head)
      rows_.push_back(ngram_row(model_.hash, text.first(end), head, pad_));
  return rows_;
}

std::span<const std::uint64_t> token_lookups::embedding_rows(std::span<const token_id> tokens) {
  rows_.clear();
  for (const token_id token : tokens) rows_.push_back(is_picture_key(token) ? pad_ : token);
  return rows_;
}

void token_lookups::prefetch(std::span<const token_id> text, int rows) {
  // More tokens mean a prefill, which has already read its embeddings.
  if (rows <= max_window_rows) embeddings_->prefetch(embedding_rows(text.last(rows)));
  ngrams_->prefetch(ngram_rows(text, rows));
}

void token_lookups::read_embeddings(std::span<const token_id> tokens, std::byte* out) {
  embeddings_->read(embedding_rows(tokens), out);
}

void token_lookups::read_ngram_rows(std::span<const token_id> text, int rows, std::byte* out) {
  ngrams_->read(ngram_rows(text, rows), out);
}

}  // namespace strata::detail
