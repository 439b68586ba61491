// The first of the two GEMV launches in decode (see gemv.hpp). Its thread blocks do one of two jobs. In a
// block that quantises activations, each warp takes one group of one row. A block of a float GEMV multiplies
// four weight rows by four inputs, and its threads divide the columns, eight at a time.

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

constexpr int float_rows = 4, float_batch = 4;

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
};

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

  STRATA_DEVICE float4 four(int half) const {
    if constexpr (sizeof(Element) == 4) {
      return bits_as<float4>(words[half]);
    } else {
      return half == 0 ? widened<Element>(words[0].x, words[0].y) : widened<Element>(words[0].z, words[0].w);
    }
  }
};

/// Writes the warp's partial sums to totals[input * float_rows + row]. Rows and inputs past the end are
/// clamped to the last one.
template <class Element>
STRATA_DEVICE void multiply_floats(const float_gemv& job, int first_row, int first_input, float* totals) {
  const int eights = job.weights.columns / 8, inputs = job.inputs - first_input;
  eight_weights<Element> weights[float_rows];
  const auto load_weights = [&](int at) {
#pragma unroll
    for (int row = 0; row < float_rows; ++row) {
      const std::size_t start = static_cast<std::size_t>(min(first_row + row, job.weights.rows - 1)) * eights;
      weights[row] = reinterpret_cast<const eight_weights<Element>*>(job.weights.data)[start + at];
    }
  };
  int at = static_cast<int>(threadIdx.x);
  load_weights(min(at, eights - 1));
  await_inputs();

  float sums[float_batch * float_rows] = {};
#pragma unroll 1
  while (at < eights) {
    float4 values[float_batch][2];
#pragma unroll
    for (int i = 0; i < 2 * float_batch; ++i) {
      const int row = first_input + min(i / 2, inputs - 1);
      values[i / 2][i % 2] = load4(job.input + (8 * (row * eights + at) + 4 * (i % 2)));
    }
#pragma unroll
    for (int i = 0; i < float_batch * float_rows; ++i) {
      const eight_weights<Element>& row = weights[i % float_rows];
      const float4(&input)[2] = values[i / float_rows];
      sums[i] = add_dot4(row.four(1), input[1], add_dot4(row.four(0), input[0], sums[i]));
    }
    at += float_threads;
    if (at < eights) load_weights(at);
  }
  store_warp_sums(sums, totals);
}

STRATA_DEVICE void float_share(const float_gemv& job, int place) {
  STRATA_SHARED(totals, float[float_warps][float_batch * float_rows]);
  const int batches = ceil_div(job.inputs, float_batch), tile = place / batches;
  const int first_row = tile * float_rows, first_input = (place - tile * batches) * float_batch;
  float* own = totals[threadIdx.x / warp_size];
  if (job.weights.format == weight_format::bf16) {
    multiply_floats<bfloat16>(job, first_row, first_input, own);
  } else if (job.weights.format == weight_format::f16) {
    multiply_floats<float16>(job, first_row, first_input, own);
  } else {
    multiply_floats<float>(job, first_row, first_input, own);
  }
  sync_block();
  const int thread = static_cast<int>(threadIdx.x);
  const int row = first_row + thread % float_rows, input = first_input + thread / float_rows;
  if (thread >= float_batch * float_rows || row >= job.weights.rows || input >= job.inputs) return;
  float sum = 0;
#pragma unroll
  for (const auto& of_warp : totals) sum += of_warp[thread];
  job.out[static_cast<std::size_t>(input) * job.weights.rows + row] = sum;
}

template <bool Floats, bool General>
__global__ void __launch_bounds__(Floats ? float_threads : rounding_warps* warp_size, 2)
    prepare_gemvs(const __grid_constant__ preparation plan) {
  release_dependents();
  const int2 found = job_of_block(plan.ends);
  if constexpr (Floats) {
    if (found.x >= most_jobs) return float_share(plan.gemvs[found.x - most_jobs], found.y);
  }
  round_share<General>(plan.roundings[found.x], found.y);
}

}  // namespace

std::size_t rounded_bytes(int rows, int columns) {
  return aligned(sizeof(activation_group) * rows * ceil_div(columns, group_weights));
}

void prepare(const stream& on, gemv_jobs& jobs) {
  const int warps = jobs.floats.empty() ? rounding_warps : float_warps;
  preparation plan{};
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
      end += ceil_div(job.weights.rows, float_rows) * ceil_div(job.out_rows, float_batch);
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
