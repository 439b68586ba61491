#pragma once

// The one kernel behind a decode window's projections and experts. Each block takes a run of one matrix's
// rows, which are one run of bytes, and streams them through shared memory.

#include "gpu/decode/activations.hpp"
#include "gpu/kernels.hpp"
#include "gpu/ledger.hpp"

namespace strata::detail::gpu::decode {

struct product {
  const std::byte* weights;  ///< Null for experts.
  std::size_t offset;        ///< Of the matrix in a packed expert.
  weight_format format;
  int rows;
  float* out;

  // Set by the launch.
  const activation_group* rounded;  ///< If not null, an earlier kernel has rounded the input.
  scheme kind;
  int codebook_bytes;
  int row_bytes;
  int tile_rows;
  int first_block, blocks;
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
  std::size_t next_offset;  ///< The part of each expert that the next kernel reads.
  int next_bytes;
};

/// So many values of gated input, over all rows, are best gated by each block for itself.
inline constexpr int most_gated_values = 3072;

/// Multiplies dense matrices of any formats. Float ones take no gate.
void multiply_dense(const stream& on, const window& rows, const product_list& list);

/// Enough workspace for that, if the input has so many values over all its rows.
std::size_t dense_workspace(std::size_t values);

/// Multiplies quantised matrices of experts. `busy` says that several experts are to be expected.
void multiply_experts(const stream& on, int rows, const product_list& list, const expert_source& source,
                      bool busy);

}  // namespace strata::detail::gpu::decode
