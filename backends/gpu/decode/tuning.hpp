#pragma once

namespace strata::detail::gpu::decode {

struct tuning_values {
  int blocks = 1;
  int stages = 4;
  int room = 170;
  int trim = 0;
  int tasks = 64;
};
inline tuning_values tuning;

}  // namespace strata::detail::gpu::decode
