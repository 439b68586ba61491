#pragma once

#include <deque>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "strata/os/file.hpp"
#include "strata/quant/format.hpp"

namespace strata::detail {

struct stored_tensor {
  const file* source = nullptr;
  weight_format format = weight_format::f32;  ///< F32, F16 or BF16.
  std::vector<std::int64_t> shape;            ///< The innermost dimension is last, as in PyTorch.
  std::uint64_t offset = 0;
  std::uint64_t bytes = 0;

  /// Reads `out.size()` consecutive weights, starting at element `first`, and converts them to float.
  void read(std::uint64_t first, std::span<float> out) const;
};

/// The tensors in all the safetensors files of a checkpoint. Their shapes and offsets are validated on
/// opening.
class safetensors {
 public:
  using tensor_map = std::map<std::string, stored_tensor, std::less<>>;

  explicit safetensors(const std::filesystem::path& folder);

  const std::filesystem::path& folder() const { return folder_; }
  const tensor_map& tensors() const { return tensors_; }

 private:
  void add_tensors_of(const file& source);

  std::filesystem::path folder_;
  std::deque<file> files_;
  tensor_map tensors_;
};

}  // namespace strata::detail
