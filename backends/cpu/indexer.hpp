#pragma once

// The indexer of sparse attention, which selects the positions that a token attends to.

#include <vector>

#include "cpu/kernels/kernels.hpp"
#include "cpu/thread_pool.hpp"
#include "strata/backend/operations.hpp"

namespace strata::detail::cpu {

/// Appends the segment's raw indexer keys to their ring buffer, and writes the key of each block that they
/// complete to the KV cache.
void store_block_keys(const attention_op& op, const segment& owner);

/// Whether a token at this position sees more blocks than the budget, so that the indexer must select.
inline bool is_sparse(const indexer_shape& indexer, int position) {
  return indexer.heads > 0 && (position + 1) / indexer.block > indexer.budget;
}

/// For each of the window's tokens from `first_row` up to `end_row`, the positions that it attends to,
/// ascending. The list is empty unless `is_sparse` holds for the token.
std::vector<std::vector<int>> attended_positions(const kernel_set& kernels, thread_pool& pool,
                                                 const attention_op& op, const window& rows, int first_row,
                                                 int end_row);

}  // namespace strata::detail::cpu
