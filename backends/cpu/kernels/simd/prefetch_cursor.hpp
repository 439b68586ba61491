#pragma once

#include "cpu/kernels/kernels.hpp"
#include "cpu/kernels/simd/vector.hpp"

namespace strata::detail::cpu::STRATA_SIMD {

/// Computes addresses for software prefetch. A matmul kernel reads a band of several weight rows in parallel,
/// a pattern that the hardware prefetcher follows badly. So while the kernel works on one band, it prefetches
/// a later band, at least 4 KiB ahead, sequentially.
class prefetch_cursor {
 public:
  prefetch_cursor(const matmul_job& job, std::size_t row_bytes, int band_rows)
      : job_(job), row_bytes_(row_bytes), rows_ahead_(band_rows) {
    while (rows_ahead_ * row_bytes < least_bytes) rows_ahead_ += band_rows;
  }

  /// Returns the address to start prefetching from during the band that begins at `row`. Past the end of the
  /// job's weights, it continues into `following`.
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
