// Shares out the product kernel's blocks and shared memory.

#include <algorithm>
#include <optional>
#include <string>

#include "gpu/decode/group.hpp"
#include "gpu/decode/plan.hpp"
#include "strata/core/error.hpp"

namespace strata::detail::gpu::decode {
namespace {

/// On a card with more, the rest lets the kernels before and after run beside a block.
constexpr int most_shared_bytes = 170 << 10;

/// Describes each matrix's format, and returns the size of the largest codebook.
int describe_formats(product_list& list) {
  int codebook_bytes = 0;
  for (int i = 0; i < list.count; ++i) {
    product& matrix = list.products[i];
    matrix.row_bytes = static_cast<int>(bytes_of(matrix.format, list.columns));
    matrix.tile_rows = is_quantised(matrix.format) ? tile_rows : float_tile_rows;
    matrix.tiles = ceil_div(matrix.rows, matrix.tile_rows);
    if (!is_quantised(matrix.format)) continue;
    matrix.group_bytes = static_cast<int>(bytes_of(matrix.format, group_weights));
    with_format(matrix.format, [&](auto trait) {
      matrix.kind = scheme_of<decltype(trait)>();
      matrix.codebook_bytes = trait.codebook_size * sizeof(*trait.codebook());
    });
    codebook_bytes = std::max(codebook_bytes, matrix.codebook_bytes);
  }
  return codebook_bytes;
}

void shape_stage(product& matrix, int tiles, int groups, bool whole_rows) {
  matrix.stage_rows = tiles * tile_rows;
  matrix.stage_groups = groups;
  matrix.by_stage_groups = small_divisor::of(groups);
  // Rows lie as in the matrix, unless that would put several of a warp's eight in the same banks.
  const int padded = (ceil_div(groups * matrix.group_bytes + 32, 16) | 1) * 16 + matrix.row_bytes % 16;
  matrix.pitch = !whole_rows ? padded : matrix.row_bytes % 32 == 0 ? matrix.row_bytes + 16 : matrix.row_bytes;
  // A short last group is read as if it were whole.
  matrix.stage_bytes = round_up(matrix.stage_rows * matrix.pitch + matrix.group_bytes, 128);
}

/// Finds the largest stages of which `room` holds two, and says whether there are such.
bool fit_stages(product& matrix, int groups, int most_tasks, int room) {
  const auto fits = [&](int tiles, int stage_groups) {
    shape_stage(matrix, tiles, stage_groups, stage_groups == groups);
    matrix.stages = std::min(room / matrix.stage_bytes, most_stages);
    return matrix.stages >= 2;
  };
  for (int tiles = most_tasks / groups; tiles > 0; --tiles)
    if (fits(tiles, groups)) return true;
  for (int run = std::min(product_warps, groups - 1); run > 0; --run)
    if (fits(1, run)) return true;
  return false;
}

/// Lays shared memory out, and returns the bytes that it takes if `room` is enough.
std::optional<int> lay_out(product_plan& plan, int room) {
  // A stage has at most so many groups, over all its tiles.
  const int most_tasks = (room > (128 << 10) ? 4 : 2) * product_warps;
  const int gated = plan.list.gate ? plan.batch_rows * plan.list.columns : 0;
  plan.inputs_at = std::max(most_tasks * tile_sums, gated) * static_cast<int>(sizeof(float));
  plan.codebook_at =
      plan.inputs_at + plan.groups * plan.batch_rows * static_cast<int>(sizeof(activation_group));
  plan.stages_at = round_up(plan.codebook_at + describe_formats(plan.list), 128);
  int bytes = 0;
  for (int i = 0; i < plan.list.count; ++i) {
    product& matrix = plan.list.products[i];
    if (!is_quantised(matrix.format)) continue;
    if (!fit_stages(matrix, plan.groups, most_tasks, room - plan.stages_at)) return std::nullopt;
    bytes = std::max(bytes, plan.stages_at + matrix.stages * matrix.stage_bytes);
  }
  return bytes;
}

/// Finds the largest batches that shared memory holds, and returns the bytes to ask for: none, if all the
/// matrices are of floats.
int fit(const stream& on, product_plan& plan) {
  const int limit = static_cast<int>(on.max_shared_bytes);
  plan.groups = ceil_div(plan.list.columns, group_weights);
  plan.by_picks = small_divisor::of(plan.experts.picks_per_input);
  for (plan.batch_rows = std::min(plan.rows, batch_capacity); plan.batch_rows > 0; plan.batch_rows /= 2) {
    // Blocks that start early go wherever there is room, so each asks for too much to be given a neighbour.
    if (const auto bytes = lay_out(plan, std::min(limit, most_shared_bytes)))
      return *bytes == 0 || !on.overlaps_launches ? *bytes : std::max(*bytes, limit / 2 + 1024);
  }
  throw error("quantised rows of " + std::to_string(plan.list.columns) +
              " weights are too long for this graphics card; use the CPU build");
}

/// Gives each block to the matrix whose blocks have the most tiles, and returns how many are of use.
int deal_blocks(product_list& list, int blocks) {
  product* const begin = list.products;
  product* const end = begin + list.count;
  // A float tile has half the rows, but they are much longer and the block has to wait for each tile.
  const auto load = [](const product& matrix) {
    const int each = ceil_div(matrix.tiles, matrix.blocks);
    return matrix.blocks == matrix.tiles ? 0 : is_quantised(matrix.format) ? each : 3 * each;
  };
  for (product* matrix = begin; matrix != end; ++matrix) matrix->blocks = 1;
  for (int dealt = list.count; dealt < blocks; ++dealt) {
    product& busiest = *std::max_element(begin, end, [&](auto& a, auto& b) { return load(a) < load(b); });
    if (load(busiest) == 0) break;
    ++busiest.blocks;
  }
  int first = 0;
  for (product* matrix = begin; matrix != end; ++matrix) {
    matrix->first_block = first;
    first += matrix->blocks;
  }
  return first;
}

}  // namespace

void multiply_dense(const stream& on, int rows, const product_list& list) {
  if (list.count == 0 || rows == 0) return;
  product_plan plan{};
  plan.list = list;
  plan.rows = rows;
  plan.experts.picks_per_input = 1;
  const int shared_bytes = fit(on, plan);

  const int blocks = deal_blocks(plan.list, (shared_bytes == 0 ? 2 : 1) * on.multiprocessors);
  launch_products(on, dim3(blocks, ceil_div(rows, plan.batch_rows)), shared_bytes, plan);
}

void multiply_experts(const stream& on, int rows, const product_list& list, const expert_source& source) {
  if (list.count == 0 || rows == 0) return;
  product_plan plan{};
  plan.list = list;
  plan.rows = rows;
  plan.experts = source;
  const int shared_bytes = fit(on, plan);
  launch_products(on, dim3(on.multiprocessors, ceil_div(rows, plan.batch_rows)), shared_bytes, plan);
}

}  // namespace strata::detail::gpu::decode
