// Top-k and log-sum-exp of a token's logits, in two kernels. In the first, each block finds the top-k of one
// part of the vocabulary and sums its exponentials. In the second, one block merges the parts. The parts take
// runs of 256 ids in turn, which spreads the common tokens, with their low ids, over all the parts.

#include <cfloat>

#include "gpu/kernels.hpp"
#include "gpu/ordering.cuh"
#include "strata/quant/arithmetic.hpp"

namespace strata::detail::gpu {
namespace {

constexpr int threads = 256;
constexpr int warps = threads / warp_size;
constexpr int per_thread = 16;
constexpr int part_tokens = threads * per_thread;

/// A window with more tokens than this is processed in batches, so that the workspace stays small.
constexpr int batch_rows = max_decode_rows;

/// The sum of exp(logit - base) over a part.
struct alignas(8) partial_sum {
  float base;
  float sum;
};

/// What the first kernel leaves in the workspace for the second.
struct part_results {
  std::uint64_t* keys;  ///< [row][rank][part]; zero where a part has too few tokens.
  partial_sum* sums;    ///< [row][part]
  int parts;
};

template <int Count>
struct select_scratch {
  std::uint64_t best[max_candidates];
  std::uint64_t of_pair[threads / 2];
  std::uint64_t contenders[max_candidates * 2 * Count];
  std::uint64_t threshold;
  int contender_count;
};

template <int Count>
STRATA_DEVICE std::uint64_t best_of(const std::uint64_t (&own)[Count]) {
  std::uint64_t best = 0;
#pragma unroll
  for (const std::uint64_t key : own) best = max(best, key);
  return best;
}

// A kernel may call each of these two reductions only once, since their shared memory is not guarded against
// reuse.

STRATA_DEVICE std::uint64_t block_best(std::uint64_t key) {
  STRATA_SHARED(of_warp, std::uint64_t[warps]);
  key = warp_best_key(key);
  if (lane_index() == 0) of_warp[threadIdx.x / warp_size] = key;
  sync_block();
  return best_of(of_warp);
}

STRATA_DEVICE float block_total(float term) {
  STRATA_SHARED(of_warp, float[warps]);
  term = warp_sum(term);
  if (lane_index() == 0) of_warp[threadIdx.x / warp_size] = term;
  sync_block();
  float total = 0;
#pragma unroll
  for (const float sum : of_warp) total += sum;
  return total;
}

/// Writes the block's `wanted` greatest keys to `scratch.best`, descending, padded with zeros. The threshold
/// is the `wanted`-th greatest of the maxima of pairs of threads. Few keys reach it, and each of those is
/// ranked by counting the greater ones.
template <int Count>
STRATA_DEVICE void select_best(const std::uint64_t (&own)[Count], int wanted,
                               select_scratch<Count>& scratch) {
  const int thread = static_cast<int>(threadIdx.x);
  std::uint64_t of_pair = best_of(own);
  of_pair = max(of_pair, shuffle_xor(of_pair, 1));
  if (thread % 2 == 0) scratch.of_pair[thread / 2] = of_pair;
  if (thread < max_candidates) scratch.best[thread] = 0;
  if (thread == 0) {
    scratch.threshold = 1;
    scratch.contender_count = 0;
  }
  sync_block();

  int better_pairs = 0;
#pragma unroll 16
  for (int pair = 0; pair < threads / 2; pair += 2)
    better_pairs += scratch.of_pair[pair + thread % 2] > of_pair;
  better_pairs += shuffle_xor(better_pairs, 1);
  if (better_pairs == wanted - 1 && of_pair != 0 && thread % 2 == 0) scratch.threshold = of_pair;
  sync_block();

  const std::uint64_t threshold = scratch.threshold;
  int reaching = 0;
#pragma unroll
  for (const std::uint64_t key : own) reaching += key >= threshold;
  int place = atomic_add(&scratch.contender_count, reaching);
#pragma unroll
  for (const std::uint64_t key : own) {
    if (key >= threshold) scratch.contenders[place++] = key;
  }
  sync_block();

  const int contenders = scratch.contender_count;
  for (int i = thread; i < contenders; i += threads) {
    const std::uint64_t key = scratch.contenders[i];
    int rank = 0;
#pragma unroll 8
    for (int other = 0; other < contenders; ++other) rank += scratch.contenders[other] > key;
    if (rank < wanted) scratch.best[rank] = key;
  }
  sync_block();
}

/// The value that is subtracted from logits before exp. It is kept finite, so that subtracting it from minus
/// infinity gives no NaN.
STRATA_DEVICE float base_for(std::uint64_t best) { return fmaxf(value_of_key(best), -FLT_MAX); }

/// cap * tanh(logit / cap).
STRATA_DEVICE float capped(float logit, float cap) { return 2 * cap * sigmoid(logit * (2 / cap)) - cap; }

template <bool Caps>
__global__ void __launch_bounds__(threads) top_k_parts_kernel(top_k_op op, part_results results) {
  STRATA_SHARED(scratch, select_scratch<per_thread>);
  release_dependents();
  await_inputs();
  const int thread = static_cast<int>(threadIdx.x);
  const int part = static_cast<int>(blockIdx.x);
  const std::size_t row = blockIdx.y;
  float* logits = op.logits + row * op.vocabulary;
  const auto token_at = [&](int i) { return (i * results.parts + part) * threads + thread; };

  float values[per_thread];
#pragma unroll
  for (int i = 0; i < per_thread; ++i) values[i] = token_at(i) < op.vocabulary ? logits[token_at(i)] : 0.0F;
  std::uint64_t own[per_thread];
#pragma unroll
  for (int i = 0; i < per_thread; ++i) {
    const bool exists = token_at(i) < op.vocabulary;
    values[i] = exists ? values[i] * op.scale : -INFINITY;
    if (Caps && exists) values[i] = capped(values[i], op.cap);
    own[i] = exists ? sort_key_of(values[i], token_at(i)) : 0;
    if (exists && (Caps || op.scale != 1)) logits[token_at(i)] = values[i];
  }

  const std::uint64_t best = block_best(best_of(own));
  const float base = base_for(best);
  float sum = 0;
#pragma unroll
  for (const float value : values) sum += fast_exp(value - base);
  sum = block_total(sum);
  if (thread == 0) results.sums[row * results.parts + part] = {base, sum};

  if (op.count > 1) select_best(own, op.count, scratch);
  if (thread >= op.count) return;
  results.keys[(row * op.count + thread) * results.parts + part] = op.count > 1 ? scratch.best[thread] : best;
}

__global__ void __launch_bounds__(threads) top_k_merge_kernel(top_k_op op, part_results results) {
  STRATA_SHARED(scratch, select_scratch<per_thread + 1>);
  release_dependents();
  await_inputs();
  const int thread = static_cast<int>(threadIdx.x);
  const std::size_t row = blockIdx.x;
  const int count = op.count * results.parts;
  const std::uint64_t* keys = results.keys + row * count;
  const partial_sum* sums = results.sums + row * results.parts;

  std::uint64_t best = 0;
  for (int part = thread; part < results.parts; part += threads) best = max(best, keys[part]);
  best = block_best(best);

  // Thread r holds the key of rank r so far, which competes again with each further slice of the parts' keys.
  std::uint64_t held = op.count > 1 ? 0 : best;
  for (int first = 0; first < count && op.count > 1; first += part_tokens) {
    std::uint64_t own[per_thread + 1];
#pragma unroll
    for (int i = 0; i < per_thread; ++i) {
      const int index = first + i * threads + thread;
      own[i] = index < count ? keys[index] : 0;
    }
    own[per_thread] = held;
    select_best(own, op.count, scratch);
    held = thread < op.count ? scratch.best[thread] : 0;
  }
  if (thread < op.count) op.out[row].best[thread] = {value_of_key(held), index_of_key(held)};

  const float base = base_for(best);
  float sum = 0;
  for (int part = thread; part < results.parts; part += threads)
    sum += sums[part].sum * fast_exp(sums[part].base - base);
  sum = block_total(sum);
  if (thread == 0) op.out[row].log_sum = base + logf(sum);
}

std::size_t sums_bytes(int parts, int rows) { return sizeof(partial_sum) * parts * min(rows, batch_rows); }

}  // namespace

std::size_t top_k_workspace(const model_shape& shape, pass /*kind*/, int rows, int /*context*/) {
  const int parts = ceil_div(shape.vocabulary, part_tokens);
  return sums_bytes(parts, rows) + sizeof(std::uint64_t) * max_candidates * parts * min(rows, batch_rows);
}

void run(const stream& on, const window& rows, const top_k_op& op) {
  const int parts = ceil_div(op.vocabulary, part_tokens);
  const part_results results{reinterpret_cast<std::uint64_t*>(rows.workspace + sums_bytes(parts, rows.rows)),
                             reinterpret_cast<partial_sum*>(rows.workspace), parts};
  for (int first = 0; first < rows.rows; first += batch_rows) {
    const int count = min(batch_rows, rows.rows - first);
    top_k_op batch = op;
    batch.logits += static_cast<std::size_t>(first) * op.vocabulary;
    batch.out += first;
    launch(on, op.cap > 0 ? entry_point<top_k_parts_kernel<true>> : entry_point<top_k_parts_kernel<false>>,
           dim3(parts, count), threads, 0, batch, results);
    launch(on, entry_point<top_k_merge_kernel>, count, threads, 0, batch, results);
  }
}

}  // namespace strata::detail::gpu
