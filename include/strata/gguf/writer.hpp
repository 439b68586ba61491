#pragma once

// Writing a GGUF: first describe its keys and tensors in a `gguf_outline`, then stream the weights through a
// `gguf_writer`.

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "strata/os/staged_file.hpp"
#include "strata/quant/format.hpp"

namespace strata::detail {

/// Everything in a GGUF except the weights. Keys and tensors keep the order in which they are added. Values
/// are written with the integer and float widths that llama.cpp requires.
class gguf_outline {
 public:
  void add_flag(std::string_view key, bool value);
  void add_count(std::string_view key, std::uint32_t value);
  void add_real(std::string_view key, float value);
  void add_text(std::string_view key, std::string_view value);
  void add_integers(std::string_view key, std::span<const std::int32_t> values);
  void add_reals(std::string_view key, std::span<const float> values);
  void add_texts(std::string_view key, std::span<const std::string> values);

  /// `shape` has the row length first, which must be a multiple of the format's block size.
  void add_tensor(std::string_view name, weight_format format, std::span<const std::int64_t> shape);

  /// Returns the start of the file, up to the first tensor's data.
  std::string header() const;
  std::span<const std::uint64_t> tensor_sizes() const { return tensor_sizes_; }
  /// The size of the tensor data in bytes, padding included.
  std::uint64_t data_size() const { return data_size_; }

 private:
  template <class... Parts>
  void add_key(std::string_view key, const Parts&... parts);

  std::string keys_;
  std::uint64_t key_count_ = 0;
  std::string tensors_;
  std::vector<std::uint64_t> tensor_sizes_;
  std::uint64_t data_size_ = 0;
};

/// Streams a GGUF v3 to disk, after checking that there is enough free space. Nothing appears at `path`
/// before `finish`.
class gguf_writer {
 public:
  gguf_writer(const std::filesystem::path& path, const gguf_outline& outline);

  /// Appends tensor data, in the outline's order and in portions of any size. The writer adds the alignment
  /// padding between tensors.
  void write(std::span<const std::byte> bytes);
  /// Moves the finished file to `path`. Throws if some tensor data has not been written.
  void finish();

 private:
  staged_file out_;
  std::vector<std::uint64_t> bytes_left_;  ///< How much of each tensor is still to be written.
  std::size_t current_ = 0;
};

}  // namespace strata::detail
