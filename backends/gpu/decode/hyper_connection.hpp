#pragma once

// The fused hyper-connection kernels for decode. Any pending residual update must have been added already.

#include "device.hpp"
#include "gpu/kernels.hpp"

namespace strata::detail::gpu::decode {

// With 16-bit or Q8_0 matrices within the limits below, a hyper-connection takes two launches, each of which
// loads its weights before its inputs are ready. `hyper_connection_down` multiplies `down` and `inject` by
// each residual stream separately; the RMS norm is only a factor, so it is applied to the sums.
// `hyper_connection_up` adds the streams' sums, multiplies by `up`, and blends the streams.

inline constexpr int most_streams = 4;
inline constexpr int most_rank = 320;
inline constexpr int most_stream_width = 2560;

/// What the first launch passes to the second, for each token and residual stream.
struct stream_sums {
  float* sums;  ///< `stride` floats: the outputs of `down`, then those of `inject`, then zeros.
  float* inverse_rms;
  int stride;
};

/// The shared memory that a thread block of `hyper_connection_down` needs, in bytes.
std::size_t down_shared_bytes(int width);
void hyper_connection_down(const stream& on, int rows, const hyper_connection_op& op, const stream_sums& out);
void hyper_connection_up(const stream& on, int rows, const hyper_connection_op& op, const stream_sums& in);

}  // namespace strata::detail::gpu::decode
