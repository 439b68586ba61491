// The product kernel. Projections and experts share it, so each format's unpacking is compiled only once.

#include <algorithm>

#include "gpu/decode/float_slice.hpp"
#include "gpu/decode/quantised_slice.hpp"

namespace strata::detail::gpu::decode {
namespace {

/// The `part`-th of `parts` runs of a matrix's rows.
STRATA_DEVICE slice rows_of(const product& matrix, const std::byte* weights, unsigned part, unsigned parts) {
  slice result{};
  result.first = matrix.rows * part / parts;
  result.count = matrix.rows * (part + 1) / parts - result.first;
  result.weights = weights + static_cast<std::size_t>(result.first) * matrix.row_bytes;
  return result;
}

/// Gives the slice the batch of inputs that blockIdx.y names.
STRATA_DEVICE void take_batch(slice& part, const product_plan& plan, int inputs) {
  part.first_input = blockIdx.y * plan.batch_rows;
  part.inputs = min(plan.batch_rows, inputs - part.first_input);
}

/// How many groups the list has. It also draws them into the L1 cache, which saves a trip later.
STRATA_DEVICE unsigned count_groups(const expert_source& source) {
  const int count = source.list->count;
  const int own = source.list->groups[min(static_cast<int>(threadIdx.x), source.most_groups - 1)].count;
  return own < 0 ? 0 : count;
}

__global__ void __launch_bounds__(product_threads, 2) multiply(const __grid_constant__ product_plan plan) {
  release_dependents();
  const unsigned together = threadIdx.x / plan.abreast;
  const int row = together / plan.groups * plan.abreast + threadIdx.x % plan.abreast;
  const int group = together % plan.groups;
  const expert_source& source = plan.experts;

  // Each of the experts' matrices is a job, and the blocks are dealt out among the jobs.
  unsigned jobs = 1;
  if (source.list) {
    await_inputs();
    jobs = count_groups(source) * plan.list.count;
    if (jobs == 0) return;
  }

  for (unsigned item = blockIdx.x; item < max(jobs, gridDim.x); item += gridDim.x) {
    int index = 0;
    slice part;
    const std::byte* next = nullptr;
    int next_bytes = 0;
    if (source.list) {
      const unsigned parts = max(gridDim.x / jobs, 1U), job = item % jobs, place = item / jobs;
      if (place >= parts) return;
      const int second = plan.list.count - 1;  // Experts have one matrix or two.
      const pick_group& picked = source.list->groups[job >> second];
      index = job & second;
      const product& matrix = plan.list.products[index];
      part = rows_of(matrix, picked.weights + matrix.offset, place, parts);
      part.picks = picked.picks;
      take_batch(part, plan, picked.count);
      next_bytes = source.next_bytes / (parts << second);
      next = picked.weights + source.next_offset + ((place << second) + index) * next_bytes;
    } else {
      while (index + 1 < plan.list.count &&
             static_cast<int>(item) >= plan.list.products[index + 1].first_block)
        ++index;
      const product& matrix = plan.list.products[index];
      part = rows_of(matrix, matrix.weights, item - matrix.first_block, matrix.blocks);
      take_batch(part, plan, plan.rows);
    }

    const product& matrix = plan.list.products[index];
    if (matrix.format == weight_format::bf16) return multiply_float_slice<bfloat16>(plan, matrix, part);
    if (matrix.format == weight_format::f16) return multiply_float_slice<float16>(plan, matrix, part);
    if (matrix.format == weight_format::f32) return multiply_float_slice<float>(plan, matrix, part);
    if (part.count == 0 || part.inputs <= 0) continue;
    const quantised_slice work{plan, matrix, part};
    work.open();
    await_inputs();
    take_inputs(plan, matrix, part);
    prefetch_bytes(plan, next, 0, next_bytes);
    work.multiply(row, group);
    sync_block();
  }
}

}  // namespace

void launch_products(const stream& on, dim3 grid, std::size_t shared_bytes, const product_plan& plan) {
  launch(on, multiply, grid, product_threads, std::max<std::size_t>(shared_bytes, float_shared_bytes), plan);
}

}  // namespace strata::detail::gpu::decode
