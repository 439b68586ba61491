#pragma once

// Writing files safely: atomic replacement, locks between processes, and checks to make before writing.

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <mutex>
#include <span>

namespace strata::detail {

/// Writes a file atomically: the data goes to TARGET.incomplete, and `commit` flushes it to disk and renames
/// it to TARGET. Writers in different processes must exclude each other with a `file_lock`. It follows a
/// symbolic link, and refuses to replace a device, a pipe or a folder.
class staged_file {
 public:
  enum class mode {
    fresh,  ///< Starts empty, and is removed unless committed.
    /// Appends to any TARGET.incomplete that an earlier writer left, and is kept if not committed.
    resumable,
    secret,  ///< As `fresh`, but TARGET.incomplete must not exist, and only its owner may open it.
  };

  staged_file(const std::filesystem::path& target, mode how);
  staged_file(const staged_file&) = delete;
  staged_file& operator=(const staged_file&) = delete;
  ~staged_file();

  static std::filesystem::path temporary_name(std::filesystem::path target) {
    return target += ".incomplete";
  }

  std::uint64_t size() const { return size_; }
  void append(std::span<const std::byte> bytes);
  void clear();
  void commit();

 private:
  static std::filesystem::path file_behind(const std::filesystem::path& target);
  [[noreturn]] void cannot_write() const;

  std::filesystem::path target_;
  std::filesystem::path temporary_;
  mode mode_;
  std::uint64_t size_ = 0;
  std::intptr_t handle_ = -1;
};

/// An exclusive lock on the file `path`, which is created if necessary. The constructor waits until no other
/// process or thread holds the lock. A crash releases it.
class file_lock {
 public:
  explicit file_lock(const std::filesystem::path& path) : file_lock(path, true) {}
  /// Tries to lock without waiting. Check `held` for the result.
  file_lock(const std::filesystem::path& path, std::try_to_lock_t /*tag*/) : file_lock(path, false) {}
  file_lock(const file_lock&) = delete;
  file_lock& operator=(const file_lock&) = delete;
  ~file_lock();

  /// False if this was a try-lock and someone else holds the lock.
  bool held() const { return handle_ != -1; }

 private:
  file_lock(const std::filesystem::path& path, bool waits);

  std::intptr_t handle_ = -1;
};

/// Guards against overwriting an unrelated file. Throws if `path` is a non-empty file that does not start
/// with the magic bytes `opening`, and otherwise returns `path`. `kind` describes the expected file in the
/// message.
std::filesystem::path replaceable(const std::filesystem::path& path, std::string_view opening,
                                  std::string_view kind);

/// Creates a folder and any missing parents.
void create_folder(const std::filesystem::path& folder);

/// Throws unless the disk that holds `folder` has `bytes` free. `cure` is the advice that ends the message.
void require_free_space(const std::filesystem::path& folder, std::uint64_t bytes, std::string_view cure);

}  // namespace strata::detail
