#include "kernels/harness.hpp"

namespace strata::test {

detail::cpu::backend& the_cpu() {
  static detail::cpu::backend backend({.threads = real_gpu ? 0 : 1});
  return backend;
}

detail::gpu::backend& the_gpu() {
  static detail::gpu::backend backend({.threads = 1});
  return backend;
}

}  // namespace strata::test
