#pragma once

#include "strata/gguf/model_file.hpp"

namespace strata::detail {

/// The parsed header of one GGUF file or shard.
struct gguf_header {
  metadata keys;
  std::vector<tensor_info> tensors;
  bool is_header_only = false;  ///< The file came from `header_only_copy`.
};

/// Reads a GGUF of version 2 or 3, and checks that every tensor is inside the file and overlaps no other.
gguf_header read_gguf_header(const file& source);

/// Throws if `source` is a Git LFS pointer: the small text file that a clone without LFS has in place of the
/// real one.
void refuse_lfs_pointer(const file& source);

}  // namespace strata::detail
