#pragma once

// The general kernel behind a decode window's projections and experts. Each block takes a run of one matrix's
// rows, which are one run of bytes, and streams them through shared memory.

#include "gpu/decode/activations.hpp"
#include "gpu/kernels.hpp"
#include "gpu/ledger.hpp"

namespace strata::detail::gpu::decode {

/// Divides numbers below 2048 by one that is at most 512, with a multiplication.
struct small_divisor {
  unsigned inverse;

  static constexpr small_divisor of(int divisor) { return {(1U << 20) / divisor + 1}; }
  STRATA_DEVICE int divide(int number) const { return static_cast<int>(number * inverse >> 20); }
};

struct product {
  const std::byte* weights;  ///< Null for experts.
  std::size_t offset;        ///< Of the matrix in a packed expert.
  weight_format format;
  int rows;
  float* out;

  // The launch sets the rest.
  int row_bytes;
  int tile_rows, tiles;
  int first_block, blocks;

  // Only for quantised formats.
  scheme kind;
  int group_bytes, codebook_bytes;
  int stages, stage_rows, stage_groups, stage_bytes;
  int pitch;  ///< From one row of a stage to the next.
  small_divisor by_stage_groups;
};

/// Matrices with the same input.
struct product_list {
  product products[max_projections];
  int count;
  int columns;
  const float* input;
  const float* gate;  ///< If not null, the input is swiglu(gate, input).
};

/// Says that the matrices are experts'. Each pick has a row of output, and shares a row of input.
struct expert_source {
  const group_list* list;
  int picks_per_input;
  int most_groups;
};

/// Rows up to this long are best gated by each block of the product for itself.
inline constexpr int most_gated_columns = 1024;

/// Multiplies dense matrices of any formats. Float ones take no gate.
void multiply_dense(const stream& on, int rows, const product_list& list);

/// Multiplies the quantised matrices of experts: one of each, or two with the same rows.
void multiply_experts(const stream& on, int rows, const product_list& list, const expert_source& source);

}  // namespace strata::detail::gpu::decode
