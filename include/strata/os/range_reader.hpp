#pragma once

// Asynchronous reads of arbitrary file ranges. It hides the alignment that direct I/O needs, merges
// neighbouring reads, and retries failed ones.

#include <deque>
#include <functional>
#include <map>
#include <string>

#include "strata/core/sizes.hpp"
#include "strata/os/file_watch.hpp"
#include "strata/os/pages.hpp"
#include "strata/os/read_queue.hpp"

namespace strata::detail {

/// A range of a file and its destination in memory. Neither needs to be aligned.
struct byte_range {
  const file* source = nullptr;
  std::uint64_t offset = 0;
  std::span<std::byte> out;
  std::uint64_t tag = 0;
};

/// Reports that `bytes` more bytes of the range with this `tag` have arrived or failed.
struct finished_range {
  std::uint64_t tag = 0;
  std::size_t bytes = 0;
  std::string problem;  ///< The error message. Empty if the bytes arrived.
};

using queue_opener = std::function<std::unique_ptr<read_queue>(int depth)>;

/// Runs `task` for each index below `count`, perhaps on several threads, and returns when all are done.
using task_sharer = std::function<void(int count, const std::function<void(int)>& task)>;

struct reader_settings {
  read_mode mode = read_mode::direct;
  /// The aligned bounce buffer that direct reads go to, which limits the bytes in flight.
  std::size_t buffer_bytes = 32 * mib;
  int depth = 128;            ///< The most reads in flight.
  std::size_t merge_gap = 0;  ///< Direct reads at most this many bytes apart are merged.
  queue_opener open_queue{};  ///< If empty, uses the OS's queue, or threads where that is forbidden.
  task_sharer share_copies{};
};

/// Reads batches of file ranges in submission order, with many reads in flight. Direct reads go to an aligned
/// bounce buffer and are copied from there. A file that refuses direct I/O is read through the page cache.
///
/// It makes progress only while it is being called, by one thread at a time. Destroy it before the memory
/// that it reads into.
class range_reader {
 public:
  /// `files` must include every file that will be read, and must outlive the reader.
  range_reader(std::span<const file* const> files, reader_settings settings);

  /// Sorts `ranges` and starts reading them. `grain` caps the bytes in one read. A small grain lowers
  /// latency, because the first parts of a range are copied out of the bounce buffer while later ones are
  /// still being read.
  void start(std::span<byte_range> ranges, std::size_t grain = SIZE_MAX);
  /// Advances the reads and returns what has finished. The result is valid until the next call. With `wait`,
  /// it blocks until something finishes, unless the reader is idle. A caller with little time to spare can
  /// limit the bytes copied out of the bounce buffer with `most_copied`.
  std::span<const finished_range> collect(bool wait, std::size_t most_copied = SIZE_MAX);
  /// Waits for all reads, and then throws the first error, if there was one.
  void finish();

  bool idle() const { return requests_.empty(); }
  /// The bytes that have been requested but have not finished.
  std::size_t backlog_bytes() const { return backlog_bytes_; }
  /// The total bytes read from the OS, including alignment padding.
  std::uint64_t bytes_read() const { return bytes_read_; }
  /// Whether every file is read with direct I/O.
  bool is_direct() const;

 private:
  struct open_file {
    file_watch watch;
    std::unique_ptr<read_handle> handle;
    read_mode mode;
    /// After a fallback to the page cache: the direct I/O handle, kept because it may have reads in flight.
    std::unique_ptr<read_handle> retired{};
  };

  /// One read issued to the OS, with the parts of the callers' ranges that it covers (`pieces`).
  struct request {
    open_file* from;
    bool buffered;
    std::uint64_t begin, end;  ///< File offsets. `end` is not rounded up to `direct_alignment`.
    std::vector<byte_range> pieces{};
    std::span<std::byte> room{};
    std::size_t arrived = 0;
    int retries = 0;
    std::size_t delivered = 0;  ///< How many of `pieces` have been reported by `collect`.
  };

  void add(const byte_range& piece, bool may_merge, std::size_t largest);
  bool find_room(request& next);
  void launch();
  void issue(std::uint64_t serial);
  bool handle_completion(const finished_read& read);
  void give_up(request& failed, const std::string& problem);
  void receive(bool wait);
  void deliver(std::size_t most_copied);

  reader_settings settings_;
  std::map<const file*, open_file> files_;
  page_buffer buffer_;
  std::size_t largest_request_;
  std::deque<std::span<std::byte>> lent_;  ///< The parts of the bounce buffer in use, oldest first.

  std::deque<request> requests_;
  std::uint64_t first_serial_ = 0;
  std::size_t launched_ = 0;  ///< How many of `requests_`, from the front, have been issued to the OS.
  int in_flight_ = 0;
  std::deque<request*> landed_;  ///< Requests that are read but not yet copied out and reported.
  std::size_t backlog_bytes_ = 0;
  std::uint64_t bytes_read_ = 0;

  std::vector<read_request> outgoing_;
  std::vector<finished_read> incoming_;
  std::vector<std::pair<const std::byte*, std::span<std::byte>>> copies_;
  std::vector<finished_range> finished_;
  /// Declared last, so it is destroyed first and waits for the reads in flight.
  std::unique_ptr<read_queue> queue_;
};

}  // namespace strata::detail
