#pragma once

// Low-level asynchronous file reads (io_uring, I/O completion ports, or threads). `range_reader` builds on
// this and adds alignment, merging and retries.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <system_error>
#include <vector>

namespace strata::detail {

class file;

enum class read_mode {
  cached,  ///< Through the OS page cache, with read-ahead disabled.
  direct,  ///< Direct I/O. Offset, size and address must be multiples of `direct_alignment`.
};

inline constexpr std::size_t direct_alignment = 4096;

/// The most bytes that one read may request.
inline constexpr std::size_t largest_read = std::size_t{1} << 30;

/// The result of one read. It may return fewer bytes than requested. At or past the end of the file it
/// returns zero bytes, which is not an error.
struct read_outcome {
  std::size_t bytes = 0;
  std::error_code problem{};
};

/// An additional handle to an open `file`, in one `read_mode`. It may outlive that `file`. Use it either with
/// one `read_queue` or through `read`, never both.
class read_handle {
 public:
  /// Returns null if the file system does not support the mode, or if the file can no longer be reopened. On
  /// Windows, direct mode is unavailable while the file is mapped or has a cached handle. The handle always
  /// refers to the original file, even if another file has since taken its name.
  static std::unique_ptr<read_handle> open(const file& source, read_mode mode);

  read_handle(const read_handle&) = delete;
  read_handle& operator=(const read_handle&) = delete;
  ~read_handle();

  /// The native file descriptor or handle. Only code in os/ should use it.
  std::intptr_t handle() const { return handle_; }

  /// A blocking read. Any number of threads may read at once.
  read_outcome read(std::uint64_t offset, std::span<std::byte> out) const;

 private:
  explicit read_handle(std::intptr_t handle) : handle_(handle) {}

  std::intptr_t handle_;
};

struct read_request {
  const read_handle* source = nullptr;  ///< Must outlive the queue.
  std::uint64_t offset = 0;
  std::span<std::byte> out;
  std::uint64_t tag = 0;
};

struct finished_read {
  std::uint64_t tag = 0;
  read_outcome outcome;
};

/// A queue of asynchronous reads. Any thread may use it, but only one at a time. Its destructor waits for the
/// reads in flight.
class read_queue {
 public:
  virtual ~read_queue() = default;

  /// Starts the reads without waiting for them. The caller must not exceed the queue's depth. `collect`
  /// reports each read exactly once, even one that could not be started.
  virtual void submit(std::span<const read_request> requests) = 0;

  /// Appends the reads that have finished, in any order. With `wait`, it blocks until there is at least one,
  /// so a read must be in flight.
  virtual void collect(std::vector<finished_read>& finished, bool wait) = 0;
};

/// A queue on io_uring, or on an I/O completion port on Windows. Null where that is forbidden, as in Docker.
std::unique_ptr<read_queue> open_system_queue(int depth);

/// The portable fallback: a pool of threads that call `read_handle::read`.
std::unique_ptr<read_queue> open_threaded_queue(int depth);

}  // namespace strata::detail
