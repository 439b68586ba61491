// The vision tower's operations as chains of kernels, and the small kernels among those: the input, LayerNorm
// and RoPE. In each of these a warp takes one patch.

#include <algorithm>

#include "gpu/kernels.hpp"
#include "gpu/mixers/rows.hpp"
#include "gpu/vision/tower.hpp"

namespace strata::detail::gpu {
namespace vision {
namespace {

constexpr int block_warps = 4;

STRATA_DEVICE int own_patch() { return static_cast<int>(blockIdx.x) * block_warps + warp_of_thread(); }

/// The number of patches is a multiple of `block_warps`, so every warp has one.
template <class... Parameters>
void launch_by_patch(const stream& on, kernel_entry<Parameters...> kernel, int patches,
                     std::type_identity_t<Parameters>... arguments) {
  static_assert(patches_per_token % block_warps == 0);
  launch(on, kernel, patches / block_warps, block_warps * warp_size, 0, arguments...);
}

/// Writes each patch's values for the GEMM, and starts its residual with its position embedding.
__global__ void tower_input(const __grid_constant__ tower_input_op op, bfloat16* values) {
  release_dependents();
  await_inputs();
  const int patch = own_patch(), width = op.picture.shape.width;
  for (int i = lane_index(); i < patch_values; i += warp_size)
    row_at(values, patch, patch_values)[i] = to_bfloat16(op.value(patch, i));
  const tower_input_op::blend position = op.position(patch);
  for (int i = lane_index(); i < width; i += warp_size)
    row_at(op.picture.residual, patch, width)[i] = position[i];
}

__global__ void tower_norm(tower_pass picture, layer_norm norm, bfloat16* out) {
  release_dependents();
  await_inputs();
  const int width = picture.shape.width, first = 4 * lane_index(), stride = 4 * warp_size;
  const float* x = row_at(picture.residual, own_patch(), width);
  float sum = 0, squares = 0;
  for (int i = first; i < width; i += stride) {
    const auto four = load_as<float4>(x + i);
    sum += (four.x + four.y) + (four.z + four.w);
  }
  const float mean = warp_sum(sum) / static_cast<float>(width);
  const auto centred = [&](int i) {
    const auto four = load_as<float4>(x + i);
    return float4{four.x - mean, four.y - mean, four.z - mean, four.w - mean};
  };
  for (int i = first; i < width; i += stride) {
    const float4 four = centred(i);
    squares += (four.x * four.x + four.y * four.y) + (four.z * four.z + four.w * four.w);
  }
  const float scale = rsqrtf(warp_sum(squares) / static_cast<float>(width) + picture.shape.epsilon);
  for (int i = first; i < width; i += stride) {
    const float4 four = centred(i), gain = load_as<float4>(norm.gain + i),
                 bias = load_as<float4>(norm.bias + i);
    store_as(row_at(out, own_patch(), width) + i,
             uint2{pack_bf16x2(four.x * scale * gain.x + bias.x, four.y * scale * gain.y + bias.y),
                   pack_bf16x2(four.z * scale * gain.z + bias.z, four.w * scale * gain.w + bias.w)});
  }
}

/// Rotates the queries and keys in place. A lane takes two adjacent pairs of dimensions in every head.
__global__ void tower_rope(const __grid_constant__ tower_block_op op, float16* qkv) {
  struct alignas(4) two_halves {
    float16 at[2];
  };
  static_assert(max_tower_head_size <= 4 * warp_size);
  release_dependents();
  await_inputs();
  const tower_shape& shape = op.picture.shape;
  const int size = shape.head_size(), pair = 2 * lane_index();
  if (pair >= size / 2) return;
  float sines[2], cosines[2];
#pragma unroll
  for (int i = 0; i < 2; ++i) sincosf(op.angle(own_patch(), pair + i), &sines[i], &cosines[i]);
  float16* own = row_at(qkv, own_patch(), 3 * shape.width) + pair;
  for (int head = 0; head < 2 * shape.heads; ++head, own += size) {
    const auto firsts = load_as<two_halves>(own), seconds = load_as<two_halves>(own + size / 2);
    const float a[2] = {to_float(firsts.at[0]), to_float(firsts.at[1])};
    const float b[2] = {to_float(seconds.at[0]), to_float(seconds.at[1])};
    store_as(own, pack_f16x2(a[0] * cosines[0] - b[0] * sines[0], a[1] * cosines[1] - b[1] * sines[1]));
    store_as(own + size / 2,
             pack_f16x2(b[0] * cosines[0] + a[0] * sines[0], b[1] * cosines[1] + a[1] * sines[1]));
  }
}

/// The workspace holds two buffers of 16-bit values. The narrow one has rows of the residual's width. The
/// wide one has the input values, the queries with the keys and values, or a feed-forward's inner rows.
std::size_t narrow_bytes(const tower_shape& shape, int patches) {
  return aligned(sizeof(bfloat16) * patches * shape.width);
}

bfloat16* narrow_in(const window& rows) { return reinterpret_cast<bfloat16*>(rows.workspace); }

template <class Half>
Half* wide_in(const window& rows, const tower_pass& picture) {
  return reinterpret_cast<Half*>(rows.workspace + narrow_bytes(picture.shape, rows.rows));
}

}  // namespace
}  // namespace vision

std::size_t tower_workspace(const tower_shape& shape, int patches) {
  return vision::narrow_bytes(shape, patches) +
         aligned(sizeof(bfloat16) * patches * std::max({3 * shape.width, shape.inner, patch_values}));
}

void run(const stream& on, const window& rows, const tower_input_op& op) {
  using namespace vision;
  auto* values = wide_in<bfloat16>(rows, op.picture);
  launch_by_patch(on, entry_point<tower_input>, rows.rows, op, values);
  project(on, op.embedding, rows.rows, values, epilogue::add, op.picture.residual);
}

void run(const stream& on, const window& rows, const tower_block_op& op) {
  using namespace vision;
  bfloat16* narrow = narrow_in(rows);
  auto* qkv = wide_in<float16>(rows, op.picture);
  launch_by_patch(on, entry_point<tower_norm>, rows.rows, op.picture, op.attention_norm, narrow);
  project(on, op.qkv, rows.rows, narrow, epilogue::store_half, qkv);
  launch_by_patch(on, entry_point<tower_rope>, rows.rows, op, qkv);
  attend(on, op.picture.shape, rows.rows, qkv, narrow);
  project(on, op.attention_out, rows.rows, narrow, epilogue::add, op.picture.residual);

  auto* inner = wide_in<bfloat16>(rows, op.picture);
  launch_by_patch(on, entry_point<tower_norm>, rows.rows, op.picture, op.feed_forward_norm, narrow);
  project(on, op.up, rows.rows, narrow, epilogue::tanh_gelu, inner);
  project(on, op.down, rows.rows, inner, epilogue::add, op.picture.residual);
}

void run(const stream& on, const window& rows, const tower_output_op& op) {
  using namespace vision;
  const int tokens = rows.rows / patches_per_token;
  auto* inner = wide_in<bfloat16>(rows, op.picture);
  launch_by_patch(on, entry_point<tower_norm>, rows.rows, op.picture, op.norm, narrow_in(rows));
  project(on, op.up, tokens, narrow_in(rows), epilogue::erf_gelu, inner);
  project(on, op.down, tokens, inner, epilogue::store, op.out);
}

}  // namespace strata::detail::gpu
