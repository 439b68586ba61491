#include "gpu/prefill/integer_gemm.hpp"

#include "gpu/prefill/staging.hpp"

namespace strata::detail::gpu::prefill {

int tallest_tile(weight_format format) {
  if (!is_quantised(format)) return max_tile_height;
  return with_format(format, []<class Format>(Format) { return +launched_weights<Format>::capacity; });
}

code_order input_order(weight_format format) {
  return with_format(format,
                     []<class Format>(Format) { return code_order{weight_group<Format>::input_order}; });
}

integer_input input_for(weight_format format, int rows, int columns, std::byte* room) {
  const int groups = ceil_div(columns, group_weights);
  return {room, room + static_cast<std::size_t>(rows) * groups * group_weights, groups,
          geometry_of(format).weights, input_order(format)};
}

void multiply(const stream& on, weight_format format, const integer_gemm& job) {
  with_format(format, [&]<class Format>(Format) { multiply_as<Format>(on, job); });
}

}  // namespace strata::detail::gpu::prefill
