#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "strata/os/staged_file.hpp"
#include "strata/quant/format.hpp"

namespace strata::detail {

/// All that a GGUF holds except its weights. Keys and tensors keep the order in which they are added.
/// The widths are those that llama.cpp insists on.
class gguf_outline {
 public:
  void add_flag(std::string_view key, bool value);
  void add_count(std::string_view key, std::uint32_t value);
  void add_real(std::string_view key, float value);
  void add_text(std::string_view key, std::string_view value);
  void add_integers(std::string_view key, std::span<const std::int32_t> values);
  void add_texts(std::string_view key, std::span<const std::string> values);

  /// `shape` has the row length first, and rows fill whole blocks.
  void add_tensor(std::string_view name, weight_format format, std::span<const std::int64_t> shape);

  /// The file's bytes up to the first tensor's.
  std::string header() const;
  std::span<const std::uint64_t> tensor_sizes() const { return tensor_sizes_; }
  /// The bytes after the header, padding included.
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

/// Streams a GGUF v3 to disk, after checking that it will fit. Nothing appears at `path` before `finish`.
class gguf_writer {
 public:
  gguf_writer(const std::filesystem::path& path, const gguf_outline& outline);

  /// The tensors' bytes in order, in pieces of any size. The writer adds the padding between them.
  void write(std::span<const std::byte> bytes);
  /// Throws if any tensor's bytes are still to come.
  void finish();

 private:
  staged_file out_;
  std::vector<std::uint64_t> bytes_left_;  ///< By tensor.
  std::size_t current_ = 0;
};

}  // namespace strata::detail
