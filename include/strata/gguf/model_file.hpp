#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "strata/gguf/metadata.hpp"
#include "strata/os/file.hpp"
#include "strata/quant/format.hpp"

namespace strata::detail {

/// A tensor's type, shape and position. The reader has checked that its bytes are inside its shard and
/// overlap no other tensor, and that its row length is a multiple of its format's block size.
struct tensor_info {
  std::string name;
  weight_format format = weight_format::f32;
  std::array<std::int64_t, 4> shape{1, 1, 1, 1};  ///< Row length first, as in ggml; padded with 1.
  int shard = 0;
  std::uint64_t offset = 0;  ///< From the start of the shard.
  std::uint64_t bytes = 0;
};

struct gguf_header;

/// A GGUF model with all its shards open and checked. Any number of threads may use it at once.
class model_file {
 public:
  /// `path` is any one shard, or a folder that holds exactly one model; MTP draft files and vision projectors
  /// in the folder are ignored.
  static model_file open(const std::filesystem::path& path);

  /// The first shard's metadata.
  const metadata& keys() const { return keys_; }
  /// In the order that the shards list them.
  std::span<const tensor_info> tensors() const { return tensors_; }
  /// Null if there is no such tensor.
  const tensor_info* find(std::string_view name) const;

  /// Whether some shard came from `header_only_copy`. Such a model can be described but not loaded.
  bool is_header_only() const { return is_header_only_; }

  int shard_count() const { return static_cast<int>(shards_.size()); }
  const file& shard(int index) const { return shards_.at(static_cast<std::size_t>(index)); }

  /// Reads `out.size()` bytes of the tensor's data. Throws if the range is not within the tensor.
  void read(const tensor_info& tensor, std::uint64_t offset_in_tensor, std::span<std::byte> out) const;

 private:
  model_file() = default;
  void add_shard(file source, gguf_header& header);
  void index_names();

  metadata keys_;
  std::vector<file> shards_;
  std::vector<tensor_info> tensors_;
  std::vector<const tensor_info*> by_name_;
  bool is_header_only_ = false;
};

/// Whether the header shows that the GGUF at `path` only drafts tokens for another model. False if it cannot
/// be read.
bool is_draft_model(const std::filesystem::path& path);

}  // namespace strata::detail
