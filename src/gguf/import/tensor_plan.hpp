#pragma once

#include <string>
#include <vector>

#include "config.hpp"
#include "safetensors.hpp"

namespace strata::detail {

/// Consecutive rows of a checkpoint's tensor.
struct row_run {
  const stored_tensor* source = nullptr;
  std::int64_t first = 0;
  std::int64_t count = 0;
};

/// A GGUF tensor, as rows of the checkpoint.
struct planned_tensor {
  std::string name;
  std::vector<std::int64_t> shape;  ///< Row length first.
  bool keeps_f32 = false;
  std::vector<row_run> rows;
};

/// Throws unless the checkpoint's tensors are exactly those that `config` calls for.
std::vector<planned_tensor> plan_tensors(const checkpoint_config& config, const safetensors& checkpoint);

}  // namespace strata::detail
