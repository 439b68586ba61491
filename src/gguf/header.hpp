#pragma once

#include "strata/gguf/model_file.hpp"

namespace strata::detail {

/// What one GGUF file says about itself.
struct gguf_header {
  metadata keys;
  std::vector<tensor_info> tensors;
};

/// Reads version 2 or 3, and checks every tensor against the file's size and against the others.
gguf_header read_gguf_header(const file& source);

/// Throws if `source` is the small text that a clone without Git LFS leaves in a large file's place.
void refuse_lfs_pointer(const file& source);

}  // namespace strata::detail
