#pragma once

// The hyper-connection mixer in a decode window, once its update has been paid.

#include "device.hpp"
#include "gpu/kernels.hpp"

namespace strata::detail::gpu::decode {

// With 16-bit matrices of modest size it takes two launches, each of which has its weights at hand before its
// inputs exist. `mix_down` multiplies `down` and `inject` stream by stream; a norm is only a factor, so it is
// applied to the sums. `mix_up` adds the streams' sums, and multiplies `up`.

inline constexpr int most_streams = 4;
inline constexpr int most_rank = 320;
#ifdef STRATA_OLD_CARDS  // Pascal gives a block only 48 KiB.
inline constexpr int most_stream_width = 1536;
#else
inline constexpr int most_stream_width = 2560;
#endif

/// What the first launch leaves for the second, for each row and stream.
struct stream_sums {
  float* sums;  ///< `stride` of them: down's, inject's, then zeros.
  float* inverse_rms;
  int stride;
};

/// The shared memory that a block of `mix_down` takes.
std::size_t down_shared_bytes(int width);
void hyper_connection_down(const stream& on, int rows, const hyper_connection_op& op, const stream_sums& out);
void hyper_connection_up(const stream& on, int rows, const hyper_connection_op& op, const stream_sums& in);

}  // namespace strata::detail::gpu::decode
