#include "gpu/prefill/integer_gemm.hpp"

#include "gpu/prefill/staging.hpp"

namespace strata::detail::gpu::prefill {
namespace {

bool has_wide_blocks(weight_format format) {
  return with_format(format, []<class Format>(Format) { return +band_memory<Format>::most_warps; }) >
         usual_block_warps;
}

/// Whether a multiprocessor has shared memory for so many thread blocks. The driver reserves 1 KiB for each
/// block after the first.
bool fit(const stream& on, weight_format format, int blocks, int warps, int height) {
  const int bytes =
      with_format(format, [&]<class Format>(Format) { return band_memory<Format>::bytes(warps, height); });
  return blocks * bytes + (blocks - 1) * 1024 <= static_cast<int>(on.max_shared_bytes);
}

}  // namespace

int tallest_tile(const stream& on, weight_format format, int usual_rows) {
  if (!is_quantised(format)) return max_tile_height;
  const int capacity =
      with_format(format, []<class Format>(Format) { return +band_memory<Format>::capacity; });
  const auto tallest_for = [&](int blocks, int warps) {
    int height = capacity;
    while (height > tile_step && !fit(on, format, blocks, warps, height)) height -= tile_step;
    return height;
  };
  const int paired = tallest_for(2, usual_block_warps);
  const int usual = paired > tile_step ? paired : tallest_for(1, usual_block_warps);
  const int wide = has_wide_blocks(format) ? tallest_for(1, most_block_warps) : 0;
  return wide >= 2 * usual && usual_rows > usual ? wide : usual;
}

int block_warps(const stream& on, weight_format format, int height) {
  const bool is_wide = has_wide_blocks(format) && !fit(on, format, 2, usual_block_warps, height) &&
                       fit(on, format, 1, most_block_warps, height);
  return is_wide ? most_block_warps : usual_block_warps;
}

void multiply(const stream& on, weight_format format, const integer_gemm& job) {
  const int warps = block_warps(on, format, job.tiles.height);
  with_format(format, [&]<class Format>(Format) { multiply_as<Format>(on, job, warps); });
}

}  // namespace strata::detail::gpu::prefill
