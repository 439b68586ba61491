#include "gpu/prompt/integer_product.hpp"

#include "strata/quant/traits.hpp"

namespace strata::detail::gpu::prompt {

void multiply(const stream& on, weight_format format, const integer_product& job) {
  with_format(format, [&]<class Format>(Format) { multiply_as<Format>(on, job); });
}

}  // namespace strata::detail::gpu::prompt
