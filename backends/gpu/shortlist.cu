// The kernel of `shortlist_op`. A warp takes one bucket, and each lane four of its tokens.

#include "device.hpp"
#include "gpu/decode/activations.hpp"
#include "gpu/kernels.hpp"
#include "strata/quant/arithmetic.hpp"

namespace strata::detail::gpu {
namespace {

constexpr int warps = 4, threads = warps * warp_size;
constexpr int lane_tokens = bucket_tokens / warp_size;
static_assert(lane_tokens == 4);

/// A lane's sign words of one bucket. The next few are loaded while the current ones are used.
class sign_reader {
 public:
  static constexpr int batch = 4;

  STRATA_DEVICE sign_reader(const shortlist_op& op, const sign_layout& layout, int bucket)
      : from_(reinterpret_cast<const uint4*>(op.signs + layout.index(bucket, 0)) + lane_index()),
        words_(layout.words) {
    load(0);
  }

  /// Hands over the batch of words that starts at `first`. Batches must be taken in order.
  STRATA_DEVICE void take(int first, uint4 (&words)[batch]) {
#pragma unroll
    for (int i = 0; i < batch; ++i) words[i] = next_[i];
    load(first + batch);
  }

 private:
  STRATA_DEVICE void load(int first) {
#pragma unroll
    for (int i = 0; i < batch; ++i)
      next_[i] = first + i < words_ ? load_streamed(from_ + (first + i) * warp_size) : uint4{};
  }

  const uint4* from_;
  int words_;
  uint4 next_[batch]{};
};

/// Rounds the whole input to int8, with one scale.
STRATA_DEVICE void round_input(const shortlist_op& op, std::uint32_t* codes) {
  STRATA_SHARED(warp_largest, float[warps]);
  const auto* input = reinterpret_cast<const float4*>(op.input);
  const int fours = op.head.columns / 4;
  float largest = 0;
#pragma unroll 5
  for (int at = static_cast<int>(threadIdx.x); at < fours; at += threads)
    largest = fmaxf(largest, decode::largest_of(input[at]));
  largest = warp_max(largest);
  if (lane_index() == 0) warp_largest[threadIdx.x / warp_size] = largest;
  sync_block();
  for (const float each : warp_largest) largest = fmaxf(largest, each);
  const activation_step step = step_for(largest);
#pragma unroll 5
  for (int at = static_cast<int>(threadIdx.x); at < fours; at += threads)
    codes[at] = decode::rounded(input[at], step);
  sync_block();
}

/// Returns the place of the bucket's best token.
STRATA_DEVICE int best_place(const shortlist_op& op, const sign_layout& layout, int bucket,
                             sign_reader& reader, const uint4* codes) {
  // The bits stay where they are in their bytes, so sums[t][j] is 2^j times too great. Bit 7 counts as -128.
  int sums[lane_tokens][8] = {};
#pragma unroll 1
  for (int first = 0; first < layout.words; first += sign_reader::batch) {
    uint4 words[sign_reader::batch];
    reader.take(first, words);
#pragma unroll
    for (int i = 0; i < sign_reader::batch; ++i) {
      const int word = min(first + i, layout.words - 1);  // Past the end, the signs are zero.
      const uint4 low = codes[2 * word], high = codes[2 * word + 1];
      const std::uint32_t signs[] = {words[i].x, words[i].y, words[i].z, words[i].w};
      const std::uint32_t inputs[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
#pragma unroll
      for (int t = 0; t < lane_tokens; ++t) {
#pragma unroll
        for (int j = 0; j < 8; ++j) sums[t][j] = dot4(signs[t] & 0x01010101U << j, inputs[j], sums[t][j]);
      }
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

/// Copies a row with the whole warp. The loads come first, so that a usual row takes one trip to memory.
template <class Unit>
STRATA_DEVICE void copy_row(std::byte* to, const std::byte* from, int bytes) {
  constexpr int in_flight = 24;
  const int units = bytes / int{sizeof(Unit)};
#pragma unroll 1
  for (int first = lane_index(); first < units; first += in_flight * warp_size) {
    Unit held[in_flight]{};
#pragma unroll
    for (int i = 0; i < in_flight; ++i)
      if (const int at = first + i * warp_size; at < units) held[i] = reinterpret_cast<const Unit*>(from)[at];
#pragma unroll
    for (int i = 0; i < in_flight; ++i)
      if (const int at = first + i * warp_size; at < units) reinterpret_cast<Unit*>(to)[at] = held[i];
  }
}

__global__ void __launch_bounds__(threads)
    shortlist_kernel(shortlist_op op, sign_layout layout, int row_bytes) {
  release_dependents();
  const int bucket = static_cast<int>(blockIdx.x * warps + threadIdx.x / warp_size);
  sign_reader reader(op, layout, min(bucket, layout.buckets - 1));
  await_inputs();
  uint4* codes = dynamic_shared<uint4>();
  round_input(op, reinterpret_cast<std::uint32_t*>(codes));
  if (bucket >= layout.buckets) return;
  const int token = layout.token(bucket, best_place(op, layout, bucket, reader, codes));
  if (lane_index() == 0) op.tokens[bucket] = token;
  const std::byte* from = op.head.data + static_cast<std::size_t>(token) * row_bytes;
  std::byte* to = op.rows + static_cast<std::size_t>(bucket) * row_bytes;
  if (row_bytes % 4 == 0) {
    copy_row<std::uint32_t>(to, from, row_bytes);
  } else {
    copy_row<std::uint8_t>(to, from, row_bytes);
  }
}

__global__ void do_nothing() {}

stream in_order(stream on) {
  on.overlaps_launches = false;
  return on;
}

/// A GEMV may read its weights before the previous kernel has ended, as they are usually constant. After a
/// kernel that writes weights, a launch that may not start early holds it back.
void publish_weights(const stream& on) {
  if (on.overlaps_launches) launch(in_order(on), entry_point<do_nothing>, 1, warp_size, 0);
}

}  // namespace

void run(const stream& on, const window& /*rows*/, const shortlist_op& op) {
  const sign_layout layout = sign_layout::of(op.head);
  // Started early, the blocks would crowd onto the multiprocessors that the last kernel left idle.
  launch(in_order(on), entry_point<shortlist_kernel>, ceil_div(layout.buckets, warps), threads,
         op.head.columns, op, layout, static_cast<int>(op.head.row_bytes()));
  publish_weights(on);
}

}  // namespace strata::detail::gpu
