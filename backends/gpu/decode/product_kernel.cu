// The product kernel. Projections and experts share it, so each format's unpacking is compiled only once.

#include <algorithm>

#include "gpu/decode/float_slice.hpp"
#include "gpu/decode/quantised_slice.hpp"
#include "gpu/decode/slice_inputs.hpp"

namespace strata::detail::gpu::decode {
namespace {

/// The tiles from `first` up to `last`, times the batch that blockIdx.y names among so many inputs.
STRATA_DEVICE slice slice_of(const product_plan& plan, const product& matrix, const std::byte* weights,
                             int first, int last, int inputs) {
  slice result{};
  result.first = first * matrix.tile_rows;
  result.count = min(last * matrix.tile_rows, matrix.rows) - result.first;
  result.weights = weights + static_cast<std::size_t>(result.first) * matrix.row_bytes;
  result.first_input = blockIdx.y * plan.batch_rows;
  result.inputs = min(plan.batch_rows, inputs - result.first_input);
  return result;
}

struct assignment {
  int product = 0;
  slice part{};
};

STRATA_DEVICE assignment dense_assignment(const product_plan& plan) {
  int index = 0;
#pragma unroll
  for (int i = 1; i < max_projections; ++i)
    if (i < plan.list.count && static_cast<int>(blockIdx.x) >= plan.list.products[i].first_block) index = i;
  const product& matrix = plan.list.products[index];
  const unsigned place = blockIdx.x - matrix.first_block;
  const auto start = [&](unsigned block) { return matrix.tiles * block / matrix.blocks; };
  return {index, slice_of(plan, matrix, matrix.weights, start(place), start(place + 1), plan.rows)};
}

/// A block's run of the tiles of all the experts' matrices, which are laid end to end.
class expert_run {
 public:
  STRATA_DEVICE bool done() const { return at_ >= end_; }

  STRATA_DEVICE void start(const product_plan& plan) {
    // Going on to a second matrix costs about so many tiles. Gaps between the matrices can spare all blocks
    // that.
    constexpr unsigned restart_tiles = 6;
    const unsigned matrices = count_groups(plan.experts) * plan.list.count,
                   tiles = plan.list.products[0].tiles;
    if (matrices == 0) return;
    const unsigned parts = gridDim.x / matrices, apart = parts > 0 ? ceil_div(tiles, parts) : ~0U;
    const unsigned packed = ceil_div(matrices * tiles, gridDim.x);
    const bool gaps = apart <= packed + restart_tiles;
    const unsigned each = gaps ? apart : packed;
    span_ = gaps ? parts * apart : tiles;
    at_ = blockIdx.x * each;
    end_ = min(at_ + each, matrices * span_);
  }

  STRATA_DEVICE assignment next(const product_plan& plan) {
    const unsigned number = at_ / span_, start = number * span_;
    const int second = plan.list.count - 1, index = number & second;
    const pick_group& picked = plan.experts.list->groups[number >> second];
    const product& matrix = plan.list.products[index];
    slice part =
        slice_of(plan, matrix, picked.weights + matrix.offset, at_ - start, end_ - start, picked.count);
    part.picks = picked.picks;
    at_ = start + span_;
    return {index, part};
  }

 private:
  /// It also draws the groups into the L1 cache, which saves a trip later.
  STRATA_DEVICE static unsigned count_groups(const expert_source& source) {
    const int count = source.list->count;
    const int own = source.list->groups[min(static_cast<int>(threadIdx.x), source.most_groups - 1)].count;
    return shuffle(own < 0 ? 0 : count, 0);
  }

  unsigned at_ = 0, end_ = 0, span_ = 0;
};

/// Half a multiprocessor's registers are left for the kernels before and after.
__global__ void __launch_bounds__(product_threads, 2) multiply(const __grid_constant__ product_plan plan) {
  release_dependents();
  const bool dense = plan.experts.list == nullptr;
  expert_run run;
  assignment work;
  if (dense) {
    work = dense_assignment(plan);
    const product& matrix = plan.list.products[work.product];
    if (matrix.format == weight_format::bf16)
      return multiply_float_slice<bfloat16>(plan.list, matrix, work.part);
    if (matrix.format == weight_format::f16)
      return multiply_float_slice<float16>(plan.list, matrix, work.part);
    if (matrix.format == weight_format::f32) return multiply_float_slice<float>(plan.list, matrix, work.part);
  } else {
    await_inputs();
    run.start(plan);
    if (run.done()) return;
    work = run.next(plan);
  }

  for (;; work = run.next(plan)) {
    if (work.part.count > 0 && work.part.inputs > 0) {
      const product& matrix = plan.list.products[work.product];
      quantised_slice weights(plan, matrix, work.part);
      if (dense) {
        weights.fill();
        await_inputs();
      }
      round_inputs(plan, matrix.kind, work.part, [&] {
        if (!dense) weights.fill();
      });
      weights.multiply();
    }
    if (run.done()) return;
    sync_block();
  }
}

}  // namespace

void launch_products(const stream& on, dim3 grid, std::size_t shared_bytes, const product_plan& plan) {
  launch(on, multiply, grid, product_threads, std::max<std::size_t>(shared_bytes, float_shared_bytes), plan);
}

}  // namespace strata::detail::gpu::decode
