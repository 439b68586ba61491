#pragma once

namespace strata {

/// The element type of the KV cache.
enum class kv_format : int {
  fp16,
  int8,  ///< With an fp16 scale for every 32 values.
};

}  // namespace strata
