#pragma once

// Sparse attention's choice of positions.

#include <vector>

#include "cpu/kernels/kernels.hpp"
#include "strata/backend/operations.hpp"

namespace strata::detail::cpu {

/// Keeps the segment's raw indexer keys, and stores the key of each block that they complete.
void store_block_keys(const attention_op& op, const segment& owner);

/// Whether a row at this position attends to only some of those that it can see.
inline bool is_sparse(const indexer_shape& indexer, int position) {
  return indexer.heads > 0 && (position + 1) / indexer.block > indexer.budget;
}

/// The positions that such a row attends to, ascending.
std::vector<int> attended_positions(const kernel_set& kernels, const attention_op& op, const segment& owner,
                                    int row);

}  // namespace strata::detail::cpu
