#pragma once

// The rows that a token needs from the two tables that stay in their files.

#include <span>

#include "strata/model/description.hpp"

namespace strata::detail {

/// The row of the n-gram table that `head` reads for the last token of `history`.
std::uint64_t ngram_row(const ngram_hash& hash, std::span<const token_id> history, int head);

/// What the two readers below write for one token.
inline std::size_t embedding_bytes(const model_description& model) { return model.embedding.row_bytes(); }
inline std::size_t ngram_bytes(const model_description& model) {
  return model.ngram_table.tensor ? model.ngram_table.row_bytes() * model.hash.sizes.size() : 0;
}

/// Any number of threads may read at once.
void read_embedding(const model_description& model, token_id token, std::byte* out);
void read_ngram_rows(const model_description& model, std::span<const token_id> history, std::byte* out);

}  // namespace strata::detail
