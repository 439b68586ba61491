#include "gpu/prefill/integer_gemm.hpp"

#include "gpu/prefill/staging.hpp"

namespace strata::detail::gpu::prefill {

int tallest_tile(const stream& on, weight_format format) {
  if (!is_quantised(format)) return max_tile_height;
  return with_format(format, [&]<class Format>(Format) {
    const auto tallest_within = [](std::size_t bytes) {
      int height = band_memory<Format>::capacity;
      while (height > tile_step && band_memory<Format>::input_offset(2 * height) > static_cast<int>(bytes))
        height -= tile_step;
      return height;
    };
    // Prefer a height at which two thread blocks fit on a multiprocessor and hide each other's latency. The
    // driver reserves 1 KiB of shared memory for each block.
    const int shared = tallest_within((on.max_shared_bytes - 1024) / 2);
    return shared > tile_step ? shared : tallest_within(on.max_shared_bytes);
  });
}

void multiply(const stream& on, weight_format format, const integer_gemm& job) {
  with_format(format, [&]<class Format>(Format) { multiply_as<Format>(on, job); });
}

}  // namespace strata::detail::gpu::prefill
