#pragma once

namespace strata {

/// How attention stores its keys and values.
enum class kv_format : int {
  fp16,
  int8,  ///< With an fp16 scale for every 32 values.
};

}  // namespace strata
