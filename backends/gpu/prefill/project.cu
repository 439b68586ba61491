// Dense projections in prefill. The input is quantised or packed once for all targets that need the same
// form.

#include "gpu/kernels.hpp"
#include "gpu/prefill/float_gemm.hpp"
#include "gpu/prefill/integer_gemm.hpp"
#include "gpu/prefill/slabs.hpp"

namespace strata::detail::gpu {
namespace prefill {
namespace {

float_input input_of(const project_op& op) {
  const int columns = op.targets[0].weights.columns;
  return {{op.input, columns}, op.gate, columns, {op.activation}};
}

strided<float> out_of(const projection& target, int first_row) {
  return {target.out + static_cast<std::size_t>(first_row) * target.weights.rows, target.weights.rows};
}

/// Chooses the tile height with the least estimated time. Tall tiles unpack the weights less often, but too
/// few tiles load the multiprocessors unevenly.
int tile_height(const stream& on, int rows, const matrix& weights) {
  constexpr int unpacking = 32;  // Unpacking weights costs as much as multiplying this many input rows.

  const auto cost = [&](int height) {
    // A round is four warps' work on each multiprocessor. Eight warps take little longer than four, so a
    // single round is charged as 1.5.
    const int blocks = ceil_div(weights.rows, dense_band_rows) * ceil_div(rows, height);
    return std::max(2 * ceil_div(blocks, on.multiprocessors), 3) * (height + unpacking);
  };
  int best = tile_step;
  for (int height = best; height <= tallest_tile(weights.format); height += tile_step)
    best = cost(height) < cost(best) ? height : best;
  return best;
}

/// Whether it pays to unpack a matrix's `bands` bands beforehand, when `most` of them fit in the workspace.
/// Few input rows are not worth the traffic in VRAM, and few thread blocks leave multiprocessors idle.
bool pays_to_unpack(const stream& on, int rows, int bands, int most) {
  constexpr int many_rows = 512;
  if (rows < many_rows || most == 0) return false;
  const int blocks = ceil_div(bands, ceil_div(bands, most)) * ceil_div(rows, dense_tile_rows);
  return 3 * blocks >= 2 * round_up(blocks, on.multiprocessors);
}

/// Multiplies a matrix by `rows` quantised input rows. It may unpack the weights into `room`.
void multiply_dense(const stream& on, const matrix& weights, const integer_input& input, int rows,
                    strided<float> out, carver room) {
  const auto tiles = row_tiles::consecutive(weights.data, rows, tile_height(on, rows, weights));
  const int all_bands = ceil_div(weights.rows, dense_band_rows);
  const std::size_t band_bytes = unpacked_band_bytes(on, weights.format, weights.columns);
  if (band_bytes == 0 || !pays_to_unpack(on, rows, all_bands, static_cast<int>(room.left / band_bytes)))
    return multiply(on, weights.format, {tiles, 0, weights.rows, weights.columns, input, 1, out});
  for_each_slab(all_bands, band_bytes, room.left, [&](int band, int bands) {
    const int first = band * dense_band_rows, count = std::min(bands * dense_band_rows, weights.rows - first);
    multiply(on, weights.format,
             {tiles,
              first * weights.row_bytes(),
              count,
              weights.columns,
              input,
              1,
              {out.data + first, out.stride},
              room.next});
  });
}

/// The quantised input takes at most half of the workspace.
void project_quantised(const stream& on, const window& rows, const project_op& op) {
  const float_input input = input_of(op);
  const std::size_t row_bytes = integer_input::row_bytes(input.columns);
  for_each_slab(rows.rows, row_bytes, rows.workspace_size / 2, [&](int first, int count) {
    carver room{rows.workspace, rows.workspace_size};
    const auto rounded =
        input_for(op.targets[0].weights.format, count, input.columns, room.take(count * row_bytes));
    quantise(on, input.from_row(first), row_tiles::consecutive(nullptr, count, tile_step), 1, rounded);
    for (int t = 0; t < op.count; ++t)
      multiply_dense(on, op.targets[t].weights, rounded, count, out_of(op.targets[t], first), room);
  });
}

void project_bf16(const stream& on, const window& rows, const project_op& op) {
  constexpr precision kept = precision::coarse;
  const float_input input = input_of(op);
  for_each_slab(rows.rows, packed_bytes(kept, input.columns), rows.workspace_size, [&](int first, int count) {
    pack(on, input.from_row(first), count, kept, rows.workspace);
    float_gemm job{rows.workspace, count, input.columns, kept, input.columns, 0, op.count, {}};
    for (int t = 0; t < op.count; ++t)
      job.targets[t] = {op.targets[t].weights.data, op.targets[t].weights.rows, out_of(op.targets[t], first)};
    multiply(on, job);
  });
}

/// Projects through F32 or F16 weights, packing them as it goes. Half of the workspace holds packed input
/// rows, a quarter holds weights converted to floats, and a quarter holds those weights packed.
void project_fine(const stream& on, const window& rows, const project_op& op) {
  constexpr precision kept = precision::fine;
  const float_input input = input_of(op);
  const std::size_t row_bytes = packed_bytes(kept, input.columns);
  const std::size_t quarter = rows.workspace_size / 4 / device_alignment * device_alignment;
  std::byte *staging = rows.workspace, *weights = staging + quarter, *packed = weights + quarter;
  for_each_slab(rows.rows, row_bytes, 2 * quarter, [&](int first, int count) {
    pack(on, input.from_row(first), count, kept, packed);
    for (int t = 0; t < op.count; ++t) {
      const matrix& whole = op.targets[t].weights;
      for_each_slab(whole.rows, row_bytes, quarter, [&](int band, int length) {
        pack(on, {whole.data + band * whole.row_bytes(), whole.format, length, whole.columns}, kept, staging,
             weights);
        const strided<float> out{out_of(op.targets[t], first).data + band, whole.rows};
        multiply(on, {packed, count, input.columns, kept, input.columns, 0, 1, {{weights, length, out}}});
      });
    }
  });
}

bool share_input(weight_format a, weight_format b) {
  if (geometry_of(a).weights != geometry_of(b).weights) return false;
  if (!is_quantised(a)) return precision_for(a) == precision_for(b);
  return input_order(a) == input_order(b);
}

}  // namespace
}  // namespace prefill

void project_prefill(const stream& on, const window& rows, const project_op& op) {
  bool done[max_projections] = {};
  for (int t = 0; t < op.count; ++t) {
    if (done[t]) continue;
    const weight_format format = op.targets[t].weights.format;
    project_op alike{op.input, op.gate, 0, {}, op.activation};
    for (int other = t; other < op.count; ++other) {
      if (!prefill::share_input(format, op.targets[other].weights.format)) continue;
      if (op.targets[other].weights.rows > 0) alike.targets[alike.count++] = op.targets[other];
      done[other] = true;
    }
    if (alike.count == 0) continue;
    if (is_quantised(format)) {
      prefill::project_quantised(on, rows, alike);
    } else if (format == weight_format::bf16) {
      prefill::project_bf16(on, rows, alike);
    } else {
      prefill::project_fine(on, rows, alike);
    }
  }
}

std::size_t project_prefill_workspace(const model_shape& shape, pass kind, int rows, int /*context*/) {
  if (kind != pass::prefill) return 0;
  // Tokens that do not fit are processed in slabs, which need only be large enough to fill the GPU.
  constexpr std::size_t ample = std::size_t{64} << 20;
  constexpr int fewest_rows = 64;
  const std::size_t row_bytes = aligned(sizeof(float) * std::max(shape.widest_input, group_weights));
  return std::max(std::min(rows * row_bytes, ample), 4 * fewest_rows * row_bytes);
}

}  // namespace strata::detail::gpu
