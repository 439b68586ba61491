// The routed experts in prefill, as grouped GEMMs. Each expert's selections are cut into tiles, and each of
// the three matrices takes one launch over all tiles. Where they fit, the outputs of gate and up are kept
// side by side in the selection's own row of the layer's outputs, until the down GEMM overwrites them.
//
// A matmul with a matrix for each head is the same work: each head is an expert that every token selects.

#include "gpu/kernels.hpp"
#include "gpu/prefill/integer_gemm.hpp"
#include "gpu/prefill/slabs.hpp"
#include "strata/quant/traits.hpp"

namespace strata::detail::gpu {
namespace prefill {
namespace {

constexpr int threads = 256;
constexpr int warps = threads / warp_size;

/// Builds the list of tiles, with a warp for each expert. The last expert's warp also pads the list to
/// `length` with empty tiles.
__global__ void __launch_bounds__(threads)
    cut_kernel(const expert_group* groups, int group_count, int height, row_tile* list, int length) {
  release_dependents();
  await_inputs();
  const int index = blockIdx.x * warps + threadIdx.x / warp_size;
  if (index >= group_count) return;
  int before = 0;
#pragma unroll 8
  for (int i = lane_index(); i < index; i += warp_size) before += ceil_div(groups[i].count, height);
  before = warp_sum(before);
  const expert_group group = groups[index];
  const int own = index + 1 == group_count ? length - before : ceil_div(group.count, height);
  for (int i = lane_index(); i < own; i += warp_size)
    list[before + i] = {group.weights, group.first + i * height,
                        max(0, min(height, group.count - i * height))};
}

/// One of the three matrices (gate, up or down) of every expert, with its input and output.
struct expert_matrix {
  weight_format format;
  std::size_t offset;
  int rows;
  float_input input;
  int divisor;  ///< A selection's input row is its index divided by this.
  strided<float> out;
};

/// The kernel for experts with float weights. A thread block takes one selection, and a warp takes one weight
/// row at a time. The block reads all of its input before it writes, since the output may overlap it.
template <class Weight>
__global__ void __launch_bounds__(threads) float_expert_kernel(row_tiles tiles, expert_matrix job) {
  release_dependents();
  await_inputs();
  const row_tile tile = tiles.at(blockIdx.y);
  if (static_cast<int>(blockIdx.x) >= tile.count) return;
  const int selection = tiles.row(tile, blockIdx.x), columns = job.input.columns;
  float* input = dynamic_shared<float>();
  for (int i = 4 * threadIdx.x; i < columns; i += 4 * threads)
    job.input.read<true>(selection / job.divisor, i, input + i);
  sync_block();
  for (int row = threadIdx.x / warp_size; row < job.rows; row += warps) {
    const Weight* weights =
        &object_at<Weight>(tile.weights + job.offset) + static_cast<std::size_t>(row) * columns;
    float sum = 0;
#pragma unroll 8
    for (int i = lane_index(); i < columns; i += float_lanes) sum = fmaf(to_float(weights[i]), input[i], sum);
    sum = warp_sum(sum);
    if (lane_index() == 0) job.out[selection][row] = sum;
  }
}

bool gate_up_fit_in_outputs(const expert_shape& shape) { return 2 * shape.inner <= shape.width; }

/// The sizes in bytes of the workspace's parts: the tile list, quantised inputs, and gate and up outputs.
struct expert_scratch {
  std::size_t list, rounded, inner;

  expert_scratch(const expert_shape& shape, std::size_t rows)
      : list(sizeof(row_tile) *
             (rows * shape.top_k / tile_step + std::min<std::size_t>(rows * shape.top_k, max_experts))),
        rounded(rows * std::max(integer_input::row_bytes(shape.width),
                                shape.top_k * integer_input::row_bytes(shape.inner))),
        inner(gate_up_fit_in_outputs(shape) ? 0 : sizeof(float) * rows * shape.top_k * 2 * shape.inner) {}
};

int height_for(const grouped_experts_op& op, weight_format format) {
  return std::min(round_up(op.largest, tile_step), tallest_tile(format));
}

row_tiles cut_into_tiles(const stream& on, const grouped_experts_op& op, int height, row_tile* list) {
  const int count = std::min(op.group_count * ceil_div(op.largest, height),
                             op.group_count + (op.selection_count - op.group_count) / height);
  launch(on, entry_point<cut_kernel>, dim3(ceil_div(op.group_count, warps)), dim3(threads), 0, op.groups,
         op.group_count, height, list, count);
  return {height, count, {}, list, op.order};
}

/// Multiplies by one matrix of every expert. The input has `input_rows` rows, and the tiles hold `named`
/// selections, of which several may share a row. It quantises by selection or by row, whichever is less work.
void apply(const stream& on, const row_tiles& tiles, const expert_matrix& job, int input_rows, int named,
           std::byte* room) {
  const int columns = job.input.columns;
  if (!is_quantised(job.format)) {
    with_float_format(job.format, [&]<class Weight>(Weight) {
      launch(on, entry_point<float_expert_kernel<Weight>>, dim3(tiles.height, tiles.count), dim3(threads),
             sizeof(float) * columns, tiles, job);
    });
    return;
  }
  const auto rounded = input_for(job.format, input_rows, columns, room);
  if (named <= input_rows) {
    quantise(on, job.input, tiles, job.divisor, rounded);
  } else {
    quantise(on, job.input, row_tiles::consecutive(nullptr, input_rows, tile_step), 1, rounded);
  }
  multiply(on, job.format, {tiles, job.offset, job.rows, columns, rounded, job.divisor, job.out});
}

/// The most tokens whose heads are multiplied at once.
constexpr int head_slab_rows = 1024;

/// Lists the tiles of `rows` tokens for each head, with a thread block for each. Row token * heads + head of
/// the input and output is that token's selection of that head.
__global__ void __launch_bounds__(threads)
    list_heads_kernel(project_heads_op op, int rows, int height, row_tile* list, std::int32_t* order) {
  release_dependents();
  await_inputs();
  const int head = blockIdx.x, tiles = ceil_div(rows, height);
  const std::byte* weights = op.weights.data + op.weights.row_bytes() * (op.weights.rows / op.heads) * head;
  for (int row = threadIdx.x; row < rows; row += threads) {
    order[head * rows + row] = row * op.heads + head;
    if (row < tiles)
      list[head * tiles + row] = {weights, head * rows + row * height, min(height, rows - row * height)};
  }
}

/// The sizes in bytes of the workspace's parts for a `project_heads_op`.
struct head_scratch {
  std::size_t list, order, rounded;

  head_scratch(std::size_t heads, int columns, int all_rows) {
    const int rows = std::min(all_rows, head_slab_rows);
    list = aligned(sizeof(row_tile) * heads * ceil_div(rows, tile_step));
    order = aligned(sizeof(std::int32_t) * heads * rows);
    rounded = aligned(integer_input::row_bytes(columns) * heads * rows);
  }
};

}  // namespace
}  // namespace prefill

void run(const stream& on, const window& rows, const project_heads_op& op) {
  using namespace prefill;
  const int columns = op.weights.columns, head_rows = op.weights.rows / op.heads;
  const head_scratch sizes(op.heads, columns, rows.rows);
  carver room{rows.workspace, rows.workspace_size};
  auto* list = room.take<row_tile>(sizes.list);
  auto* order = room.take<std::int32_t>(sizes.order);
  std::byte* rounded = room.take(sizes.rounded);
  for_each_slab(rows.rows, 1, head_slab_rows, [&](int first, int count) {
    const int height = std::min(round_up(count, tile_step), tallest_tile(op.weights.format));
    launch(on, entry_point<list_heads_kernel>, op.heads, threads, 0, op, count, height, list, order);
    const strided<const float> input{op.input, columns};
    const strided<float> out{op.out, head_rows};
    const int cell = first * op.heads, cells = count * op.heads;
    apply(on, {height, op.heads * ceil_div(count, height), {}, list, order},
          {op.weights.format,
           0,
           head_rows,
           {{input[cell], columns}, nullptr, columns},
           1,
           {out[cell], head_rows}},
          cells, cells, rounded);
  });
}

std::size_t project_heads_workspace(const model_shape& shape, pass /*kind*/, int rows, int /*context*/) {
  if (shape.head_input == 0) return 0;
  const prefill::head_scratch sizes(shape.attention.heads, shape.head_input, rows);
  return sizes.list + sizes.order + sizes.rounded;
}

void run(const stream& on, const window& rows, const grouped_experts_op& op) {
  using namespace prefill;
  if (op.group_count == 0) return;
  const expert_shape& shape = op.layer.shape;
  const expert_scratch sizes(shape, rows.rows);
  carver room{rows.workspace, rows.workspace_size};
  auto* list = room.take<row_tile>(sizes.list);
  row_tiles tiles =
      cut_into_tiles(on, op, std::min(height_for(op, shape.gate), height_for(op, shape.up)), list);
  std::byte* rounded = room.take(sizes.rounded);

  const float_input input{{op.layer.input, shape.width}, nullptr, shape.width};
  const strided<float> outputs{op.layer.outputs, shape.width};
  const strided<float> gate = gate_up_fit_in_outputs(shape)
                                  ? outputs
                                  : strided<float>{room.take<float>(sizes.inner), 2 * shape.inner};
  const strided<float> up{gate.data + shape.inner, gate.stride};
  const auto apply_inward = [&](weight_format format, std::size_t offset, int count, strided<float> out) {
    apply(on, tiles, {format, offset, count, input, shape.top_k, out}, rows.rows, op.selection_count,
          rounded);
  };
  if (shape.gate == shape.up && shape.up_offset() == bytes_of(shape.gate, shape.weights())) {
    apply_inward(shape.gate, 0, 2 * shape.inner, gate);
  } else {
    apply_inward(shape.gate, 0, shape.inner, gate);
    apply_inward(shape.up, shape.up_offset(), shape.inner, up);
  }
  if (const int height = height_for(op, shape.down); height != tiles.height)
    tiles = cut_into_tiles(on, op, height, list);
  const float_input inner{{up.data, up.stride}, gate.data, shape.inner, gating::of(op.layer)};
  apply(on, tiles, {shape.down, shape.down_offset(), shape.width, inner, 1, outputs}, rows.rows * shape.top_k,
        op.selection_count, rounded);
}

std::size_t grouped_experts_workspace(const model_shape& shape, pass kind, int rows, int /*context*/) {
  if (kind != pass::prefill) return 0;
  const prefill::expert_scratch sizes(shape.experts, rows);
  return aligned(sizes.list) + aligned(sizes.rounded) + aligned(sizes.inner);
}

}  // namespace strata::detail::gpu
