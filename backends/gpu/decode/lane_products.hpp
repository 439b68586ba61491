#pragma once

// Products of small matrices with few inputs each, where the tensor cores would mostly multiply padding. A
// block takes one tile of rows and ends, so the blocks on a multiprocessor hide each other's waits.
//
// Each function launches nothing, and says so, unless the format and the shape have such a kernel.

#include "gpu/decode/products.hpp"

namespace strata::detail::gpu::decode {

struct lane_product {
  weight_format format;
  int rows, columns;
  const float* input;
  float* out;
};

/// swiglu(gate * input, up * input) for experts that start with their gate. The up has the same format.
bool inward_by_lanes(const stream& on, const lane_product& product, const expert_source& experts,
                     std::size_t up_offset);

/// The matrices at `offset` in the experts. It must directly follow an `inward_by_lanes` with the same list.
bool outward_by_lanes(const stream& on, const lane_product& product, const expert_source& experts,
                      std::size_t offset);

/// A dense matrix times swiglu(gate, input), for each of the window's rows.
bool gated_by_lanes(const stream& on, const lane_product& product, int window_rows, const std::byte* weights,
                    const float* gate);

}  // namespace strata::detail::gpu::decode
