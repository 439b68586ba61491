#include "device.hpp"
#include "gpu/kernels.hpp"
#include "strata/quant/traits.hpp"

namespace strata::detail::gpu {
namespace {

constexpr int threads = 64;

/// The output row for token blockIdx.x and copy blockIdx.z.
STRATA_DEVICE float* out_row(const embed_op& op) {
  return op.out + (std::size_t{blockIdx.x} * op.copies + blockIdx.z) * op.width;
}

template <class Element>
__global__ void __launch_bounds__(threads) embed_floats_kernel(embed_op op) {
  release_dependents();
  await_inputs();
  const int column = static_cast<int>(blockIdx.y * threads + threadIdx.x);
  if (column >= op.width) return;
  const auto* row = reinterpret_cast<const Element*>(op.packed) + std::size_t{blockIdx.x} * op.width;
  out_row(op)[column] = to_float(row[column]) * op.scale;
}

/// Each thread dequantises one piece, which is `piece_weights` consecutive weights.
template <class Format>
__global__ void __launch_bounds__(threads) embed_pieces_kernel(embed_op op) {
  release_dependents();
  await_inputs();
  const int column = static_cast<int>(blockIdx.y * threads + threadIdx.x) * piece_weights;
  if (column >= op.width) return;
  const std::size_t first = std::size_t{blockIdx.x} * op.width + column;
  const auto& block = reinterpret_cast<const typename Format::block*>(op.packed)[first / Format::weights];
  const piece codes =
      unpack_with<Format>(block, column % Format::weights / piece_weights, Format::codebook());
  const float scale = Format::scale(block);
  const float min_scale = Format::min_scale(block);
  const auto value = [&](int i) {
    const int half = i / 16;
    const float step = scale * static_cast<float>(codes.scales[half]);
    const float minimum = min_scale * static_cast<float>(codes.minimums[half]);
    return (step * static_cast<float>(codes.code(i)) - minimum) * op.scale;
  };
  float* out = out_row(op) + column;
#pragma unroll
  for (int i = 0; i < piece_weights; i += 4) {
    *reinterpret_cast<float4*>(out + i) = {value(i), value(i + 1), value(i + 2), value(i + 3)};
  }
}

using embed_kernel = kernel_entry<embed_op>;

embed_kernel kernel_for(weight_format format) {
  if (is_quantised(format)) {
    return with_format(
        format, [](auto trait) -> embed_kernel { return entry_point<embed_pieces_kernel<decltype(trait)>>; });
  }
  return with_float_format(format, [](auto element) -> embed_kernel {
    return entry_point<embed_floats_kernel<decltype(element)>>;
  });
}

}  // namespace

void run(const stream& on, const window& rows, const embed_op& op) {
  const int block_columns = threads * (is_quantised(op.format) ? piece_weights : 1);
  launch(on, kernel_for(op.format), dim3(rows.rows, ceil_div(op.width, block_columns), op.copies), threads, 0,
         op);
}

}  // namespace strata::detail::gpu
