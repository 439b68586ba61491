#pragma once

// The built-in architectures, each defined in the file of its name and listed in registry.cpp. All but
// qwen4exp and glm5-next are plain layout functions, like those that `register_architecture` takes.

#include "strata/model/architecture.hpp"

namespace strata::detail {

struct architecture;

model_layout gemma4_layout(const model_keys& keys);
model_layout gpt_oss_layout(const model_keys& keys);
model_layout granitemoe_layout(const model_keys& keys);
model_layout llama_layout(const model_keys& keys);
model_layout qwen3_layout(const model_keys& keys);
model_layout qwen3moe_layout(const model_keys& keys);
model_layout qwen3next_layout(const model_keys& keys);
model_layout qwen35_layout(const model_keys& keys);
model_layout qwen35moe_layout(const model_keys& keys);
architecture glm5_next_architecture();
architecture qwen4exp_architecture();

}  // namespace strata::detail
