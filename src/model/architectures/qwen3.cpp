// Dense Qwen3, which is the default layout.

#include "built_in.hpp"

namespace strata::detail {

model_layout qwen3_layout(const model_keys& /*keys*/) { return {}; }

}  // namespace strata::detail
