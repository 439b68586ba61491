#pragma once

// Plans an import: for each tensor of the GGUF, which rows of which checkpoint tensors it is made from.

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

/// A tensor to be written to the GGUF, described as a list of row ranges of the checkpoint.
struct planned_tensor {
  std::string name;
  std::vector<std::int64_t> shape;  ///< Row length first.
  bool keeps_f32 = false;
  std::vector<row_run> rows;
};

/// Returns the GGUF's tensors. Throws unless the checkpoint has exactly the tensors that `config` implies.
std::vector<planned_tensor> plan_tensors(const checkpoint_config& config, const safetensors& checkpoint);

}  // namespace strata::detail
