#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>

namespace strata::detail {

/// A regular file, open for reading. Any number of threads may read it at once.
class file {
 public:
  explicit file(std::filesystem::path path);
  file(file&& other) noexcept;
  file& operator=(file&& other) noexcept;
  ~file();

  const std::filesystem::path& path() const { return path_; }
  /// The size in bytes at the time it was opened.
  std::uint64_t size() const { return size_; }
  /// The native file descriptor or handle. Only code in os/ should use it.
  std::intptr_t handle() const { return handle_; }

  /// Fills all of `out` from the file at `offset`, or throws with the cause.
  void read_at(std::uint64_t offset, std::span<std::byte> out) const;
#ifdef _WIN32
  static constexpr bool read_at_is_cached = false;
#else
  static constexpr bool read_at_is_cached = true;
#endif

  /// Whether the file can be mapped or read through the page cache without slowing down another reader. On
  /// Windows this is false while the file is also open for direct I/O (`read_handle` in read_queue.hpp).
  bool may_be_cached() const;

 private:
  std::filesystem::path path_;
  std::uint64_t size_ = 0;
  std::intptr_t handle_ = -1;
};

/// Returns the contents of a small file. Throws if it is larger than `limit` bytes.
std::string read_whole_file(const std::filesystem::path& path, std::uint64_t limit);

}  // namespace strata::detail
