// The best logits of a row, in two kernels. In the first, a block finds the best of one part of the row and
// sums its exponentials. In the second, one block merges the parts. A part takes every so-manyth run of
// tokens, which spreads out the common ones.

#include <cfloat>

#include "gpu/kernels.hpp"
#include "gpu/ordering.cuh"

namespace strata::detail::gpu {
namespace {

constexpr int threads = 256;
constexpr int warps = threads / warp_size;
constexpr int per_thread = 16;
constexpr int part_tokens = threads * per_thread;

/// More rows than this take turns, so that the workspace stays small.
constexpr int batch_rows = max_decode_rows;

/// The sum of exp(logit - base) over a part.
struct alignas(8) partial_sum {
  float base;
  float sum;
};

/// The workspace of a batch.
struct part_results {
  std::uint64_t* standings;  ///< [row][rank][part]; zero where a part has too few tokens.
  partial_sum* sums;         ///< [row][part]
  int parts;
};

template <int Count>
struct selection {
  std::uint64_t best[max_candidates];
  std::uint64_t of_pair[threads / 2];
  std::uint64_t contenders[max_candidates * 2 * Count];
  std::uint64_t bar;
  int contender_count;
};

template <int Count>
STRATA_DEVICE std::uint64_t best_of(const std::uint64_t (&own)[Count]) {
  std::uint64_t best = 0;
#pragma unroll
  for (const std::uint64_t standing : own) best = max(best, standing);
  return best;
}

// A kernel calls each of these two once.

STRATA_DEVICE std::uint64_t block_best(std::uint64_t standing) {
  __shared__ std::uint64_t of_warp[warps];
  standing = warp_best_standing(standing);
  if (lane_index() == 0) of_warp[threadIdx.x / warp_size] = standing;
  sync_block();
  return best_of(of_warp);
}

STRATA_DEVICE float block_total(float term) {
  __shared__ float of_warp[warps];
  term = warp_sum(term);
  if (lane_index() == 0) of_warp[threadIdx.x / warp_size] = term;
  sync_block();
  float total = 0;
#pragma unroll
  for (const float sum : of_warp) total += sum;
  return total;
}

/// Leaves the block's `wanted` best standings in `notes.best`, descending, with zeros if there are too few.
/// The best of each pair of threads sets a bar that `wanted` pairs reach, and what reaches it is ranked by
/// counting.
template <int Count>
STRATA_DEVICE void select_best(const std::uint64_t (&own)[Count], int wanted, selection<Count>& notes) {
  const int thread = static_cast<int>(threadIdx.x);
  std::uint64_t of_pair = best_of(own);
  of_pair = max(of_pair, shuffle_xor(of_pair, 1));
  if (thread % 2 == 0) notes.of_pair[thread / 2] = of_pair;
  if (thread < max_candidates) notes.best[thread] = 0;
  if (thread == 0) {
    notes.bar = 1;
    notes.contender_count = 0;
  }
  sync_block();

  int better_pairs = 0;
#pragma unroll 16
  for (int pair = 0; pair < threads / 2; pair += 2)
    better_pairs += notes.of_pair[pair + thread % 2] > of_pair;
  better_pairs += shuffle_xor(better_pairs, 1);
  if (better_pairs == wanted - 1 && of_pair != 0 && thread % 2 == 0) notes.bar = of_pair;
  sync_block();

  const std::uint64_t bar = notes.bar;
  int reaching = 0;
#pragma unroll
  for (const std::uint64_t standing : own) reaching += standing >= bar;
  int place = atomic_add(&notes.contender_count, reaching);
#pragma unroll
  for (const std::uint64_t standing : own) {
    if (standing >= bar) notes.contenders[place++] = standing;
  }
  sync_block();

  const int contenders = notes.contender_count;
  for (int i = thread; i < contenders; i += threads) {
    const std::uint64_t standing = notes.contenders[i];
    int rank = 0;
#pragma unroll 8
    for (int other = 0; other < contenders; ++other) rank += notes.contenders[other] > standing;
    if (rank < wanted) notes.best[rank] = standing;
  }
  sync_block();
}

/// Finite, so that subtracting it from minus infinity gives no NaN.
STRATA_DEVICE float base_for(std::uint64_t best) { return fmaxf(value_of_standing(best), -FLT_MAX); }

__global__ void __launch_bounds__(threads) top_k_parts_kernel(top_k_op op, part_results results) {
  __shared__ selection<per_thread> notes;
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
    own[i] = exists ? standing_of(values[i], token_at(i)) : 0;
    if (exists && op.scale != 1) logits[token_at(i)] = values[i];
  }

  const std::uint64_t best = block_best(best_of(own));
  const float base = base_for(best);
  float sum = 0;
#pragma unroll
  for (const float value : values) sum += fast_exp(value - base);
  sum = block_total(sum);
  if (thread == 0) results.sums[row * results.parts + part] = {base, sum};

  if (op.count > 1) select_best(own, op.count, notes);
  if (thread >= op.count) return;
  results.standings[(row * op.count + thread) * results.parts + part] =
      op.count > 1 ? notes.best[thread] : best;
}

__global__ void __launch_bounds__(threads) top_k_merge_kernel(top_k_op op, part_results results) {
  __shared__ selection<per_thread + 1> notes;
  release_dependents();
  await_inputs();
  const int thread = static_cast<int>(threadIdx.x);
  const std::size_t row = blockIdx.x;
  const int count = op.count * results.parts;
  const std::uint64_t* standings = results.standings + row * count;
  const partial_sum* sums = results.sums + row * results.parts;

  std::uint64_t best = 0;
  for (int part = thread; part < results.parts; part += threads) best = max(best, standings[part]);
  best = block_best(best);

  // The standing of this thread's rank so far, which competes again with each further share.
  std::uint64_t held = op.count > 1 ? 0 : best;
  for (int first = 0; first < count && op.count > 1; first += part_tokens) {
    std::uint64_t own[per_thread + 1];
#pragma unroll
    for (int i = 0; i < per_thread; ++i) {
      const int index = first + i * threads + thread;
      own[i] = index < count ? standings[index] : 0;
    }
    own[per_thread] = held;
    select_best(own, op.count, notes);
    held = thread < op.count ? notes.best[thread] : 0;
  }
  if (thread < op.count) op.out[row].best[thread] = {value_of_standing(held), index_of_standing(held)};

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
    launch(on, top_k_parts_kernel, dim3(parts, count), threads, 0, batch, results);
    launch(on, top_k_merge_kernel, count, threads, 0, batch, results);
  }
}

}  // namespace strata::detail::gpu
