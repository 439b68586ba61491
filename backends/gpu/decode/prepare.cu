// The first of the two GEMV launches in decode (see gemv.hpp). Its thread blocks do one of two jobs. In a
// block that quantises activations, each warp takes one group of one row. A block of a float GEMV multiplies
// a run of tiles, each of four weight rows, by four inputs. Its threads divide the columns, eight at a time.

#include <algorithm>

#include "gpu/decode/floats.hpp"
#include "gpu/decode/gemv_plan.hpp"
#include "gpu/decode/group.hpp"
#include "gpu/gating.hpp"

namespace strata::detail::gpu::decode {
namespace {

/// The warps per thread block in a launch with float GEMVs, and in one that only quantises.
constexpr int float_warps = 10, rounding_warps = 4;
constexpr int float_threads = float_warps * warp_size;

constexpr int float_rows = 4, float_batch = 4, tile_sums = float_rows * float_batch;
/// With this many tiles, each thread of a block writes one output.
constexpr int most_tiles = float_threads / tile_sums;

struct planned_rounding : rounding {
  scheme kind;
};

struct float_gemv {
  matrix weights;
  const float* input;
  float* out;
  int inputs;
};

struct preparation {
  int ends[2 * most_jobs];  ///< The index after the last block of each rounding, then of each GEMV.
  planned_rounding roundings[most_jobs];
  float_gemv gemvs[most_jobs];
  int block_tiles;  ///< The tiles that each block of a float GEMV takes.
};

/// Given the index after each job's last thread block, returns this block's job (x) and its index in it (y).
template <int Count>
STRATA_DEVICE int2 job_of_block(const int (&ends)[Count]) {
  const int block = static_cast<int>(blockIdx.x);
  int2 found{0, block};
#pragma unroll
  for (int i = 0; i + 1 < Count; ++i)
    if (block >= ends[i]) found = {i + 1, block - ends[i]};
  return found;
}

template <bool General>
STRATA_DEVICE void round_share(const planned_rounding& job, int place) {
  const int task = (place * static_cast<int>(blockDim.x) + static_cast<int>(threadIdx.x)) / warp_size;
  const int groups = ceil_div(job.columns, group_weights), row = quick_quotient(task, groups);
  const int column = (task - row * groups) * group_weights, at = row * job.columns + column;
  const int2 runs = runs_to_round(job.kind);
  const bool inside = column + runs.x < job.columns;
  await_inputs();
  if (row >= job.rows) return;
  float4 first{}, second{};
  if (inside) {
    first = load4(job.input + (at + runs.x));
    second = load4(job.input + (at + runs.y));
    if (job.gate) {
      const float4 gates[] = {load4(job.gate + (at + runs.x)), load4(job.gate + (at + runs.y))};
      first = gated<General>(job.how, row, column + runs.x, job.columns, gates[0], first);
      second = gated<General>(job.how, row, column + runs.y, job.columns, gates[1], second);
    }
  }
  round_group(reinterpret_cast<activation_group*>(job.out)[task], job.kind, first, second);
}

template <class Element>
struct alignas(16) eight_weights {
  uint4 words[sizeof(Element) / 2];

  STRATA_DEVICE void load(const eight_weights& from) {
#pragma unroll
    for (std::size_t i = 0; i < sizeof(Element) / 2; ++i) words[i] = load_streamed(from.words + i);
  }

  STRATA_DEVICE float4 four(int half) const {
    if constexpr (sizeof(Element) == 4) {
      return bits_as<float4>(words[half]);
    } else {
      return half == 0 ? widened<Element>(words[0].x, words[0].y) : widened<Element>(words[0].z, words[0].w);
    }
  }
};

using warp_totals = float[most_tiles][tile_sums];

/// Writes the warp's partial sums of rows `first_row` to `end_row` to totals[tile][input * float_rows + row
/// in the tile]. Inputs past the end are clamped to the last one. The loads of a row's next weights start as
/// soon as its registers are free.
template <class Element>
STRATA_DEVICE void multiply_floats(const float_gemv& job, int first_row, int end_row, int first_input,
                                   warp_totals& totals) {
  const int eights = job.weights.columns / 8, thread = static_cast<int>(threadIdx.x);
  const auto* const stored = reinterpret_cast<const eight_weights<Element>*>(job.weights.data) +
                             static_cast<std::size_t>(first_row) * eights;
  const int rows = end_row - first_row;
  eight_weights<Element> weights[float_rows] = {};
  float4 values[float_batch][2];
  const auto load_inputs = [&](int at) {
#pragma unroll
    for (int i = 0; i < 2 * float_batch; ++i) {
      const int input = min(first_input + i / 2, job.inputs - 1);
      values[i / 2][i % 2] = load4(job.input + (8 * (input * eights + at) + 4 * (i % 2)));
    }
  };
#pragma unroll
  for (int r = 0; r < float_rows; ++r)
    if (r < rows && thread < eights) weights[r].load(stored[r * eights + thread]);
  await_inputs();
  load_inputs(min(thread, eights - 1));

#pragma unroll 1
  for (int row = 0; row < rows; row += float_rows) {
    float sums[tile_sums] = {};
#pragma unroll 1
    for (int at = thread; at < eights; at += float_threads) {
      const bool wraps = at + float_threads >= eights;
      const int next_row = wraps ? row + float_rows : row, next_at = wraps ? thread : at + float_threads;
#pragma unroll
      for (int r = 0; r < float_rows; ++r) {
        const float4 low = weights[r].four(0), high = weights[r].four(1);
#pragma unroll
        for (int n = 0; n < float_batch; ++n) {
          float& sum = sums[n * float_rows + r];
          sum = add_dot4(high, values[n][1], add_dot4(low, values[n][0], sum));
        }
        if (next_row + r < rows) weights[r].load(stored[(next_row + r) * eights + next_at]);
      }
      if (eights > float_threads) load_inputs(next_at);
    }
    store_warp_sums(sums, totals[row / float_rows]);
  }
}

STRATA_DEVICE void float_share(const float_gemv& job, int place, int block_tiles) {
  STRATA_SHARED(totals, warp_totals[float_warps]);
  const int batches = ceil_div(job.inputs, float_batch), part = quick_quotient(place, batches);
  const int first_row = part * block_tiles * float_rows, first_input = (place - part * batches) * float_batch;
  const int end_row = min(first_row + block_tiles * float_rows, job.weights.rows);
  warp_totals& own = totals[threadIdx.x / warp_size];
  if (job.weights.format == weight_format::bf16) {
    multiply_floats<bfloat16>(job, first_row, end_row, first_input, own);
  } else if (job.weights.format == weight_format::f16) {
    multiply_floats<float16>(job, first_row, end_row, first_input, own);
  } else {
    multiply_floats<float>(job, first_row, end_row, first_input, own);
  }
  sync_block();
  const int tile = static_cast<int>(threadIdx.x) / tile_sums,
            cell = static_cast<int>(threadIdx.x) % tile_sums;
  const int row = first_row + tile * float_rows + cell % float_rows, input = first_input + cell / float_rows;
  if (row >= end_row || input >= job.inputs) return;
  float sum = 0;
#pragma unroll
  for (const warp_totals& of_warp : totals) sum += of_warp[tile][cell];
  job.out[static_cast<std::size_t>(input) * job.weights.rows + row] = sum;
}

template <bool Floats, bool General>
__global__ void __launch_bounds__(Floats ? float_threads : rounding_warps* warp_size, 2)
    prepare_gemvs(const __grid_constant__ preparation plan) {
  release_dependents();
  const int2 found = job_of_block(plan.ends);
  if constexpr (Floats) {
    if (found.x >= most_jobs) return float_share(plan.gemvs[found.x - most_jobs], found.y, plan.block_tiles);
  }
  round_share<General>(plan.roundings[found.x], found.y);
}

int blocks_of(const gemv& job, int block_tiles) {
  return ceil_div(job.weights.rows, block_tiles * float_rows) * ceil_div(job.out_rows, float_batch);
}

/// The fewest tiles for each block with which the GEMVs take as few waves of blocks as they can.
int block_tiles_for(const stream& on, const std::vector<gemv>& jobs) {
  const auto waves = [&](int block_tiles) {
    int blocks = 0;
    for (const gemv& job : jobs) blocks += blocks_of(job, block_tiles);
    return ceil_div(blocks, 2 * on.multiprocessors);
  };
  int block_tiles = 1;
  while (waves(block_tiles) > waves(most_tiles)) ++block_tiles;
  return block_tiles;
}

}  // namespace

std::size_t rounded_bytes(int rows, int columns) {
  return aligned(sizeof(activation_group) * rows * ceil_div(columns, group_weights));
}

void prepare(const stream& on, gemv_jobs& jobs) {
  const int warps = jobs.floats.empty() ? rounding_warps : float_warps;
  preparation plan{};
  plan.block_tiles = block_tiles_for(on, jobs.floats);
  int end = 0;
  for (std::size_t i = 0; i < most_jobs; ++i) {
    if (i < jobs.roundings.size()) {
      const rounding& job = jobs.roundings[i];
      plan.roundings[i] = {job,
                           with_format(job.format, [](auto trait) { return scheme_of<decltype(trait)>(); })};
      end += ceil_div(job.rows * ceil_div(job.columns, group_weights), warps);
    }
    plan.ends[i] = end;
  }
  for (std::size_t i = 0; i < most_jobs; ++i) {
    if (i < jobs.floats.size()) {
      const gemv& job = jobs.floats[i];
      plan.gemvs[i] = {job.weights, static_cast<const float*>(job.input), job.out, job.out_rows};
      end += blocks_of(job, plan.block_tiles);
    }
    plan.ends[most_jobs + i] = end;
  }
  const bool general = std::any_of(jobs.roundings.begin(), jobs.roundings.end(),
                                   [](const rounding& job) { return job.gate && job.how.is_general(); });
  const auto with_floats =
      general ? entry_point<prepare_gemvs<true, true>> : entry_point<prepare_gemvs<true, false>>;
  const auto without_floats =
      general ? entry_point<prepare_gemvs<false, true>> : entry_point<prepare_gemvs<false, false>>;
  launch(on, jobs.floats.empty() ? without_floats : with_floats, end, warps * warp_size, 0, plan);
  jobs.roundings.clear();
  jobs.floats.clear();
}

}  // namespace strata::detail::gpu::decode
