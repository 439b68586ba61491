#include "gpu/prefill/activations.hpp"

namespace strata::detail::gpu::prefill {
namespace {

constexpr int threads = 256;
constexpr int run_values = 16;  ///< The values that one thread quantises.
constexpr int group_runs = group_weights / run_values;

/// Stores a run's codes in their group, if `group` is not null. Whole warps must call it together.
STRATA_DEVICE void store_codes(const int (&codes)[run_values], code_order order, int run, std::byte* group) {
  const auto word = [&](int first, int step) {
    std::uint32_t bytes = 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) bytes |= static_cast<std::uint32_t>(codes[first + i * step] & 0xFF) << 8 * i;
    return bytes;
  };
  std::uint32_t words[] = {word(0, 1), word(4, 1), word(8, 1), word(12, 1)};
  if (order == code_order::interleaved) {
#pragma unroll
    for (std::uint32_t& own : words) {
      const std::uint32_t other = shuffle_xor(own, 1);
      own = run % 2 == 0 ? byte_perm(own, other, 0x5140) : byte_perm(other, own, 0x7362);
    }
  }
  if (group == nullptr) return;
  if (order == code_order::transposed) {
#pragma unroll
    for (int j = 0; j < 4; ++j)
      object_at<std::uint32_t>(group + run / 4 * 64 + 16 * j + run % 4 * 4) = word(j, 4);
  } else if (order == code_order::adjacent) {
#pragma unroll
    for (int j = 0; j < 2; ++j)
      object_at<uint2>(group + run / 2 * piece_weights + 16 * j + run % 2 * 8) = {words[j], words[j + 2]};
  } else {
    object_at<uint4>(group + run * run_values) = {words[0], words[1], words[2], words[3]};
  }
}

STRATA_DEVICE void store_sum(int sum, int run, large_block_notes& to) {
#ifdef STRATA_MMA
  reinterpret_cast<float16*>(to.sums)[run] = to_float16(static_cast<float>(sum));
#else
  auto* digits = reinterpret_cast<std::int8_t*>(to.sums);
  digits[run] = static_cast<std::int8_t>(sum >> 4);
  digits[group_runs + run] = static_cast<std::int8_t>(sum & 15);
#endif
}

/// Quantises activations to int8 for the integer GEMM. Half a warp takes one group of one row.
template <bool General>
__global__ void __launch_bounds__(threads)
    quantise_kernel(float_input from, row_tiles tiles, int divisor, integer_input to) {
  release_dependents();
  await_inputs();
  const row_tile tile = tiles.at(blockIdx.y);
  const int task = (blockIdx.x * threads + threadIdx.x) / group_runs, run = threadIdx.x % group_runs;
  const bool wanted = task < tile.count * to.groups;
  if (ballot(wanted) == 0) return;
  const int row = wanted ? tiles.row(tile, task / to.groups) / divisor : 0, group = task % to.groups;

  float values[run_values] = {};
  const int column = group * group_weights + run * run_values;
  if (wanted && column < from.columns) {
#pragma unroll
    for (int i = 0; i < run_values; i += 4) from.read<General>(row, column + i, values + i);
  }
  float largest = 0;
#pragma unroll
  for (const float value : values) largest = fmaxf(largest, fabsf(value));
  const int block_runs = to.block / run_values;
  for (int mask = 1; mask < block_runs; mask *= 2) largest = fmaxf(largest, shuffle_xor(largest, mask));

  const activation_step step = step_for(largest);
  int codes[run_values], sum = 0;
#pragma unroll
  for (int i = 0; i < run_values; ++i) sum += codes[i] = quantise_activation(values[i], step);
  const int pair_sum = sum + shuffle_xor(sum, 1);
  const std::size_t at = static_cast<std::size_t>(row) * to.groups + group;
  store_codes(codes, to.order, run, wanted ? to.codes + at * group_weights : nullptr);
  if (!wanted) return;

  std::byte* notes = to.notes + at * integer_input::notes_bytes;
  if (to.block == group_weights) {
    if (run == 0) object_at<large_block_notes>(notes).scales[0] = step.scale;
    store_sum(sum, run, object_at<large_block_notes>(notes));
  } else if (run % block_runs == 0) {
    object_at<small_block_notes>(notes).scales[run / block_runs] = step.scale;
    if (to.block == 32) object_at<small_block_notes>(notes).sums[run / 2] = static_cast<float>(pair_sum);
  }
}

template <bool General>
__global__ void __launch_bounds__(threads) pack_kernel(float_input from, precision kept, std::byte* to) {
  release_dependents();
  await_inputs();
  const int row = blockIdx.x, octet = blockIdx.y * blockDim.x + threadIdx.x;
  if (8 * octet >= from.columns) return;
  float values[8];
  from.read<General>(row, 8 * octet, values);
  from.read<General>(row, 8 * octet + 4, values + 4);
  pack_octet(values, kept, to + static_cast<std::size_t>(row) * packed_bytes(kept, from.columns), octet);
}

}  // namespace

void quantise(const stream& on, const float_input& from, const row_tiles& tiles, int divisor,
              const integer_input& to) {
  const dim3 grid(ceil_div(tiles.height * to.groups * group_runs, threads), tiles.count);
  launch(on, from.is_general() ? entry_point<quantise_kernel<true>> : entry_point<quantise_kernel<false>>,
         grid, dim3(threads), 0, from, tiles, divisor, to);
}

void pack(const stream& on, const float_input& from, int rows, precision kept, std::byte* to) {
  const int octets = from.columns / 8, blocks = ceil_div(octets, threads);
  launch(on, from.is_general() ? entry_point<pack_kernel<true>> : entry_point<pack_kernel<false>>,
         dim3(rows, blocks), dim3(round_up(ceil_div(octets, blocks), warp_size)), 0, from, kept, to);
}

}  // namespace strata::detail::gpu::prefill
