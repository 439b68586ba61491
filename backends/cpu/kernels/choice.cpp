#include "cpu/kernels/kernels.hpp"

namespace strata::detail::cpu {

namespace scalar {
extern const kernel_set kernels;
}

const kernel_set& best_kernels(instruction_set /*cap*/) { return scalar::kernels; }

const kernel_set* kernels_named(std::string_view name) {
  return name == "scalar" ? &scalar::kernels : nullptr;
}

}  // namespace strata::detail::cpu
