#pragma once

#include "gpu/prefill/integer_gemm.hpp"

namespace strata::detail::gpu::prefill {

/// Stores a lane's totals for the `Rows` weight rows from `first_row` on, as far as the matrix has them.
/// `for_each_input(store)` must call `store(wanted, output row, totals)` for each of the lane's input rows.
template <int Rows, class ForEach>
STRATA_DEVICE void store_outputs(const integer_gemm& job, int first_row, ForEach for_each_input) {
  const int left = job.rows - first_row;
  const unsigned stride = job.out.stride * sizeof(float);
  const auto address = [&](unsigned row) {
    return reinterpret_cast<std::byte*>(job.out.data + first_row) + std::size_t{row} * stride;
  };
  if constexpr (Rows == 4) {
    if (stride % sizeof(float4) == 0 && job.rows % 4 == 0) {
      return for_each_input([&](bool wanted, unsigned row, const float* four) {
        std::byte* to = address(row);
        if (wanted && left > 0) object_at<float4>(to) = {four[0], four[1], four[2], four[3]};
      });
    }
  }
  for_each_input([&](bool wanted, unsigned row, const float* totals) {
    float* to = &object_at<float>(address(row));
#pragma unroll
    for (int r = 0; r < Rows; ++r)
      if (wanted && r < left) to[r] = totals[r];
  });
}

}  // namespace strata::detail::gpu::prefill
