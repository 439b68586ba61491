#pragma once

// The rows that a token needs from the two tables that stay in their files.

#include <span>

#include "strata/model/description.hpp"
#include "strata/model/row_table.hpp"

namespace strata::detail {

/// The row of the n-gram table that `head` reads for the last token of `history`.
std::uint64_t ngram_row(const ngram_hash& hash, std::span<const token_id> history, int head);

/// What the two readers below write for one token.
inline std::size_t embedding_bytes(const model_description& model) { return model.embedding.row_bytes(); }
inline std::size_t ngram_bytes(const model_description& model) {
  return model.ngram_table.tensor ? model.ngram_table.row_bytes() * model.hash.sizes.size() : 0;
}

/// Reads rows of both tables, for one thread.
class token_lookups {
 public:
  using task_runner = task_sharer;

  token_lookups(const model_description& model, table_io ngram_io, task_runner for_each);

  /// The rows of the last `rows` tokens of `text` will soon be read.
  void announce(std::span<const token_id> text, int rows);

  void read_embeddings(std::span<const token_id> tokens, std::byte* out);
  void read_ngram_rows(std::span<const token_id> text, int rows, std::byte* out);

 private:
  std::span<const std::uint64_t> ngram_rows(std::span<const token_id> text, int rows);

  const model_description& model_;
  std::unique_ptr<row_table> embeddings_, ngrams_;
  std::vector<std::uint64_t> rows_;
};

}  // namespace strata::detail
