#pragma once

#include "cpu/kernels/kernels.hpp"
#include "cpu/kernels/simd/vector.hpp"

namespace strata::detail::cpu::STRATA_SIMD {

/// A kernel reads several rows side by side, which the processor's own prefetcher follows badly. So while it
/// works on one band of rows, it fetches a later band from start to end.
class prefetch_cursor {
 public:
  prefetch_cursor(const matmul_job& job, std::size_t row_bytes, int band_rows)
      : job_(job), row_bytes_(row_bytes), rows_ahead_(band_rows) {
    while (rows_ahead_ * row_bytes < least_bytes) rows_ahead_ += band_rows;
  }

  /// What to fetch during the band that starts at `row`.
  std::uintptr_t from(int row) const {
    const int later = row + rows_ahead_;
    if (later < job_.rows) return reinterpret_cast<std::uintptr_t>(job_.weights) + later * row_bytes_;
    return reinterpret_cast<std::uintptr_t>(job_.following) + (later - job_.rows) * row_bytes_;
  }

 private:
  static constexpr std::size_t least_bytes = 4096;

  const matmul_job& job_;
  std::size_t row_bytes_;
  int rows_ahead_;
};

}  // namespace strata::detail::cpu::STRATA_SIMD
