// Shares out the product kernel's blocks and shared memory.

#include <algorithm>
#include <string>

#include "gpu/decode/group.hpp"
#include "gpu/decode/plan.hpp"
#include "gpu/decode/tuning.hpp"
#include "strata/core/error.hpp"

namespace strata::detail::gpu::decode {
namespace {

/// A block takes no more unless it must, so that the next kernel's can start beside it.
constexpr int modest_shared_bytes = 100 << 10;
constexpr int most_dense_rows = 64;
constexpr int rounding_threads = 128;

/// Rounds the input for the matrix that blockIdx.y names, if its bit is set in `wanted`.
__global__ void round_inputs(const __grid_constant__ product_plan plan, unsigned wanted) {
  release_dependents();
  const product_list& list = plan.list;
  const product& matrix = list.products[blockIdx.y];
  const int count = plan.rows * plan.groups;
  const int own = (blockIdx.x * rounding_threads + threadIdx.x) / rounding_lanes;
  const int index = min(own, count - 1), at = index / plan.groups * list.columns;
  const int column = index % plan.groups * group_weights;
  __shared__ activation_group groups[rounding_threads / rounding_lanes];
  activation_group& rounded = groups[threadIdx.x / rounding_lanes];
  await_inputs();
  if ((wanted >> blockIdx.y & 1) == 0) return;

  lane_share share;
  share.load(list.input + at + column, list.columns - column, matrix.kind);
  share.round_into(rounded, matrix.kind, true);
  sync_warp();
  if (own >= count) return;
  auto* to = reinterpret_cast<uint4*>(const_cast<activation_group*>(matrix.rounded) + index);
  for (unsigned i = threadIdx.x % rounding_lanes; i < sizeof rounded / 16; i += rounding_lanes)
    to[i] = reinterpret_cast<const uint4*>(&rounded)[i];
}

/// Lays shared memory out for tiles of so many rows, and returns its size.
int lay_out(product_plan& plan, int tile_rows) {
  int tile_bytes = 0, codebook_bytes = 0;
  for (int i = 0; i < plan.list.count; ++i) {
    product& matrix = plan.list.products[i];
    matrix.row_bytes = static_cast<int>(bytes_of(matrix.format, plan.list.columns));
    matrix.tile_rows = is_quantised(matrix.format) ? tile_rows : float_tile_rows;
    if (!is_quantised(matrix.format)) continue;
    tile_bytes = std::max(tile_bytes, tile_rows * matrix.row_bytes);
    with_format(matrix.format, [&](auto trait) {
      matrix.kind = scheme_of<decltype(trait)>();
      matrix.codebook_bytes = trait.codebook_size * sizeof(*trait.codebook());
    });
    codebook_bytes = std::max(codebook_bytes, matrix.codebook_bytes);
  }
  if (tile_bytes == 0) return 0;
  // A tile may start at any byte, and a short last group is read as if it were whole.
  constexpr int slack = 32 + stored_group<formats::q8_0>::bytes;
  plan.abreast = tile_rows % 4 == 0 ? 4 : tile_rows % 2 == 0 ? 2 : 1;
  plan.prefetch_bytes = tile_bytes;
  plan.codebook_at = round_up(tile_bytes + slack, 16);
  plan.inputs_at = plan.codebook_at + codebook_bytes;
  plan.partials_at =
      plan.inputs_at + plan.batch_rows * plan.groups * static_cast<int>(sizeof(activation_group));
  plan.partials_per_row = tile_rows * (plan.groups | 1);
  const int floats = std::max(2 * plan.partials_per_row, plan.list.gate ? plan.groups * group_weights : 0);
  return plan.partials_at + plan.batch_rows * floats * static_cast<int>(sizeof(float));
}

/// Finds the largest batches and tiles that shared memory holds, and returns the bytes that they take.
int fit(const stream& on, product_plan& plan) {
  plan.groups = ceil_div(plan.list.columns, group_weights);
  plan.batch_rows = std::min(plan.rows, max_decode_rows);
  plan.by_groups = small_divisor::of(plan.groups);
  plan.by_picks = small_divisor::of(plan.experts.picks_per_input);
  plan.abreast = 1;
  plan.prefetch_bytes = 32 << 10;
  plan.prefetch_stride = tuning.prefetch_stride;
  const auto even = [](int rows) { return rows > 2 ? rows & ~1 : rows; };
  const int limit = static_cast<int>(on.max_shared_bytes);
  const int modest = std::min(limit, modest_shared_bytes);

  int tile_rows = even(std::max(product_threads / plan.groups, 1));
  int bytes = lay_out(plan, tile_rows);
  while (bytes > modest && (tile_rows > 1 || plan.batch_rows > 1)) {
    if (plan.batch_rows > 1 && (bytes - plan.inputs_at > plan.inputs_at || tile_rows == 1)) {
      plan.batch_rows = ceil_div(plan.batch_rows, 2);
    } else {
      tile_rows = even(tile_rows - 1);
    }
    bytes = lay_out(plan, tile_rows);
  }
  if (bytes > limit || (bytes > 0 && plan.groups > product_threads)) {
    throw error("quantised rows of " + std::to_string(plan.list.columns) +
                " weights are too long for this graphics card; use the CPU build");
  }
  // The cards that overlap launches are those with a large L2 cache.
  if (on.overlaps_launches) plan.prefetch_bytes *= tuning.prefetch_tiles;
  return bytes;
}

/// Gives each block to the matrix whose blocks have the most to do, and returns how many are of use.
int deal_blocks(product_list& list, int blocks) {
  product* const begin = list.products;
  product* const end = begin + list.count;
  const auto load = [](const product& matrix) {
    return matrix.rows / double(matrix.blocks * matrix.tile_rows);
  };
  for (product* matrix = begin; matrix != end; ++matrix) matrix->blocks = 1;
  for (int dealt = list.count; dealt < blocks; ++dealt) {
    product& busiest = *std::max_element(begin, end, [&](auto& a, auto& b) { return load(a) < load(b); });
    if (load(busiest) <= 0.5 || busiest.blocks == busiest.rows) break;
    ++busiest.blocks;
  }
  int first = 0;
  for (product* matrix = begin; matrix != end; ++matrix) {
    matrix->first_block = first;
    first += matrix->blocks;
  }
  return first;
}

/// Has the input rounded once for all blocks, by a kernel of its own.
void round_beforehand(const stream& on, const window& rows, product_plan& plan) {
  const int count = plan.rows * plan.groups;
  if (sizeof(activation_group) * count * plan.list.count > rows.workspace_size) return;
  auto* room = reinterpret_cast<activation_group*>(rows.workspace);
  unsigned wanted = 0;
  for (int i = 0; i < plan.list.count; ++i) {
    if (!is_quantised(plan.list.products[i].format)) continue;
    plan.list.products[i].rounded = room + i * count;
    wanted |= 1U << i;
  }
  if (wanted == 0) return;
  const dim3 grid(ceil_div(count * rounding_lanes, rounding_threads), plan.list.count);
  launch(on, round_inputs, grid, rounding_threads, 0, plan, wanted);
}

}  // namespace

std::size_t dense_workspace(std::size_t values) {
  return aligned(max_projections * (values / group_weights + most_dense_rows) * sizeof(activation_group));
}

void multiply_dense(const stream& on, const window& rows, const product_list& list) {
  if (list.count == 0 || rows.rows == 0) return;
  product_plan plan{};
  plan.list = list;
  plan.rows = rows.rows;
  plan.experts.picks_per_input = 1;
  const int shared_bytes = fit(on, plan);

  int tiles = 0;
  for (int i = 0; i < list.count; ++i)
    tiles += ceil_div(list.products[i].rows, plan.list.products[i].tile_rows);
  const int each = tiles > 8 * on.multiprocessors ? tuning.long_blocks : tuning.dense_blocks;
  const int blocks = deal_blocks(plan.list, each * on.multiprocessors);
  if (!list.gate && plan.rows * plan.groups > tuning.inline_groups) round_beforehand(on, rows, plan);
  launch_products(on, dim3(blocks, ceil_div(plan.rows, plan.batch_rows)), shared_bytes, plan);
}

void multiply_experts(const stream& on, int rows, const product_list& list, const expert_source& source,
                      bool busy) {
  if (list.count == 0 || rows == 0) return;
  product_plan plan{};
  plan.list = list;
  plan.rows = rows;
  plan.experts = source;
  if (!on.overlaps_launches || !tuning.follow) plan.experts.next_bytes = 0;
  const int shared_bytes = fit(on, plan);
  const int blocks = (busy ? tuning.expert_blocks : 1) * on.multiprocessors;
  launch_products(on, dim3(blocks, ceil_div(rows, plan.batch_rows)), shared_bytes, plan);
}

}  // namespace strata::detail::gpu::decode
