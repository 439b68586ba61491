#pragma once

namespace strata::detail::gpu::decode {

struct tuning_values {
  int dense_blocks = 1;
  int long_blocks = 2;
  int expert_blocks = 2;
  int prefetch_tiles = 4;
  int prefetch_stride = 128;
  int follow = 1;
  int inline_groups = 48;
};
inline tuning_values tuning;

}  // namespace strata::detail::gpu::decode
