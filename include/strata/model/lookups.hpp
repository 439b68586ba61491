#pragma once

// Looks up tokens in the token embedding table and the n-gram embedding table. Both stay in the model's files
// and are read a few rows at a time.

#include <span>

#include "strata/model/description.hpp"
#include "strata/model/row_table.hpp"

namespace strata::detail {

/// Returns the row of the n-gram table that hash head `head` selects for the last token of `history`.
/// Picture keys (vision/picture_keys.hpp) count as the token `pad`.
std::uint64_t ngram_row(const ngram_hash& hash, std::span<const token_id> history, int head,
                        token_id pad = 0);

/// The bytes that `read_embeddings` and `read_ngram_rows` write for one token. Rows stay in the file's
/// format.
inline std::size_t embedding_bytes(const model_description& model) { return model.embedding.row_bytes(); }
inline std::size_t ngram_bytes(const model_description& model) {
  return model.ngram_table.tensor ? model.ngram_table.row_bytes() * model.hash.sizes.size() : 0;
}

/// Reads rows of both tables. A picture's tokens get the rows of the model's pad token. Use it from one
/// thread at a time.
class token_lookups {
 public:
  using task_runner = task_sharer;

  token_lookups(const model_description& model, table_io ngram_io, task_runner for_each);

  /// Starts prefetching the table rows for the last `rows` tokens of `text`. Only for models with an n-gram
  /// table.
  void prefetch(std::span<const token_id> text, int rows);

  void read_embeddings(std::span<const token_id> tokens, std::byte* out);
  /// Writes the n-gram rows of the last `rows` tokens of `text`. The tokens before them are the hash's
  /// context.
  void read_ngram_rows(std::span<const token_id> text, int rows, std::byte* out);

 private:
  std::span<const std::uint64_t> ngram_rows(std::span<const token_id> text, int rows);
  std::span<const std::uint64_t> embedding_rows(std::span<const token_id> tokens);

  const model_description& model_;
  token_id pad_;
  std::unique_ptr<row_table> embeddings_, ngrams_;
  std::vector<std::uint64_t> rows_;
};

}  // namespace strata::detail
