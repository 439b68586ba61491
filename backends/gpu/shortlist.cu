// The kernel of `shortlist_op`. A warp takes one bucket, and each lane four of its tokens.

#include "device.hpp"
#include "gpu/kernels.hpp"
#include "strata/quant/arithmetic.hpp"

namespace strata::detail::gpu {
namespace {

constexpr int warps = 4, threads = warps * warp_size;
constexpr int lane_tokens = bucket_tokens / warp_size;
static_assert(lane_tokens == 4);

/// Rounds the whole input to int8, with one scale.
STRATA_DEVICE void round_input(const shortlist_op& op, std::int8_t* codes) {
  STRATA_SHARED(warp_largest, float[warps]);
  float largest = 0;
  for (int column = static_cast<int>(threadIdx.x); column < op.head.columns; column += threads)
    largest = fmaxf(largest, fabsf(op.input[column]));
  largest = warp_max(largest);
  if (lane_index() == 0) warp_largest[threadIdx.x / warp_size] = largest;
  sync_block();
  for (const float each : warp_largest) largest = fmaxf(largest, each);
  const activation_step step = step_for(largest);
  for (int column = static_cast<int>(threadIdx.x); column < op.head.columns; column += threads)
    codes[column] = static_cast<std::int8_t>(quantise_activation(op.input[column], step));
  sync_block();
}

/// Returns the place of the bucket's best token.
STRATA_DEVICE int best_place(const shortlist_op& op, const sign_layout& layout, int bucket,
                             const uint4* codes) {
  // The bits stay where they are in their bytes, so sums[t][j] is 2^j times too great. Bit 7 counts as -128.
  int sums[lane_tokens][8] = {};
#pragma unroll 4
  for (int word = 0; word < layout.words; ++word) {
    const uint4 four =
        load_streamed(reinterpret_cast<const uint4*>(op.signs + layout.index(bucket, word)) + lane_index());
    const uint4 low = codes[2 * word], high = codes[2 * word + 1];
    const std::uint32_t signs[] = {four.x, four.y, four.z, four.w};
    const std::uint32_t inputs[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
#pragma unroll
    for (int t = 0; t < lane_tokens; ++t) {
#pragma unroll
      for (int j = 0; j < 8; ++j) sums[t][j] = dot4(signs[t] & 0x01010101U << j, inputs[j], sums[t][j]);
    }
  }
  // A key holds a score above the place, reversed so that a tie goes to the lowest.
  int best = INT32_MIN;
#pragma unroll
  for (int t = 0; t < lane_tokens; ++t) {
    int score = -(sums[t][7] >> 7);
#pragma unroll
    for (int j = 0; j < 7; ++j) score += sums[t][j] >> j;
    const int place = lane_index() * lane_tokens + t;
    if (layout.token(bucket, place) < op.head.rows)
      best = max(best, score * bucket_tokens + (bucket_tokens - 1 - place));
  }
  return ~warp_max(best) & (bucket_tokens - 1);
}

__global__ void __launch_bounds__(threads)
    shortlist_kernel(shortlist_op op, sign_layout layout, int row_bytes) {
  release_dependents();
  await_inputs();
  uint4* codes = dynamic_shared<uint4>();
  round_input(op, reinterpret_cast<std::int8_t*>(codes));
  const int bucket = static_cast<int>(blockIdx.x * warps + threadIdx.x / warp_size);
  if (bucket >= layout.buckets) return;
  const int token = layout.token(bucket, best_place(op, layout, bucket, codes));
  if (lane_index() == 0) op.tokens[bucket] = token;
  const std::byte* __restrict__ from = op.head.data + static_cast<std::size_t>(token) * row_bytes;
  std::byte* __restrict__ to = op.rows + static_cast<std::size_t>(bucket) * row_bytes;
#pragma unroll 16
  for (int at = lane_index(); at < row_bytes; at += warp_size) to[at] = from[at];
}

__global__ void do_nothing() {}

/// A GEMV may read its weights before the previous kernel has ended, as they are usually constant. After a
/// kernel that writes weights, a launch that may not start early holds it back.
void publish_weights(const stream& on) {
  if (!on.overlaps_launches) return;
  stream in_order = on;
  in_order.overlaps_launches = false;
  launch(in_order, entry_point<do_nothing>, 1, warp_size, 0);
}

}  // namespace

void run(const stream& on, const window& /*rows*/, const shortlist_op& op) {
  const sign_layout layout = sign_layout::of(op.head);
  launch(on, entry_point<shortlist_kernel>, ceil_div(layout.buckets, warps), threads, op.head.columns, op,
         layout, static_cast<int>(op.head.row_bytes()));
  publish_weights(on);
}

}  // namespace strata::detail::gpu
