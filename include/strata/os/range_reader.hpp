#pragma once

#include <deque>
#include <functional>
#include <map>
#include <string>

#include "strata/core/sizes.hpp"
#include "strata/os/file_watch.hpp"
#include "strata/os/pages.hpp"
#include "strata/os/read_queue.hpp"

namespace strata::detail {

/// Some bytes of a file, and where they are to go. Nothing about them need be aligned.
struct byte_range {
  const file* source = nullptr;
  std::uint64_t offset = 0;
  std::span<std::byte> out;
  std::uint64_t tag = 0;
};

/// Part or all of the range that bore `tag` has been dealt with.
struct finished_range {
  std::uint64_t tag = 0;
  std::size_t bytes = 0;
  std::string problem;  ///< The cause and the cure. Empty if the bytes are in place.
};

using queue_opener = std::function<std::unique_ptr<read_queue>(int depth)>;

/// Runs `task` for each index below `count`, perhaps on several threads, and returns when all are done.
using task_sharer = std::function<void(int count, const std::function<void(int)>& task)>;

struct reader_settings {
  read_mode mode = read_mode::direct;
  std::size_t buffer_bytes = 32 * mib;  ///< The most that is in flight.
  int depth = 128;
  std::size_t merge_gap = 0;  ///< Direct reads that lie no further apart become one.
  queue_opener open_queue{};  ///< Empty: the system's queue, or threads where that is forbidden.
  task_sharer share_copies{};
};

/// Reads batches of ranges, in the order of the batches, with many reads in flight. Direct reads land in a
/// buffer of its own and are copied from there; a file that refuses them is read through the cache.
///
/// It moves on only while it is called, by one thread at a time. It must go before the memory that it fills.
class range_reader {
 public:
  /// `files` are all that it will be asked for, and outlive it.
  range_reader(std::span<const file* const> files, reader_settings settings);

  /// Sorts `ranges`, and starts on them. In reads of a small `grain`, most is copied while the last is being
  /// read.
  void start(std::span<byte_range> ranges, std::size_t grain = SIZE_MAX);
  /// Moves on, and says what has finished; that is valid until the next call. With `wait` it is something,
  /// unless the reader is idle. A caller with little time limits how much is copied.
  std::span<const finished_range> collect(bool wait, std::size_t most_copied = SIZE_MAX);
  /// Waits until it is idle, and then throws the first problem, if there was one.
  void finish();

  bool idle() const { return requests_.empty(); }
  /// Of the ranges that are started and not finished.
  std::size_t backlog_bytes() const { return backlog_bytes_; }
  /// All that the system has brought, padding included.
  std::uint64_t bytes_read() const { return bytes_read_; }
  /// Whether every file is read round the cache.
  bool is_direct() const;

 private:
  struct open_file {
    file_watch watch;
    std::unique_ptr<read_handle> handle;
    read_mode mode;
    std::unique_ptr<read_handle> retired{};  ///< Reads may still be in flight on it.
  };

  /// One read of the system's, for the pieces that it covers.
  struct request {
    open_file* from;
    bool buffered;
    std::uint64_t begin, end;  ///< Up to the last byte wanted.
    std::vector<byte_range> pieces{};
    std::span<std::byte> room{};
    std::size_t arrived = 0;
    int retries = 0;
    std::size_t delivered = 0;  ///< Of the pieces.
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
  std::deque<std::span<std::byte>> lent_;  ///< Parts of the buffer, oldest first.

  std::deque<request> requests_;
  std::uint64_t first_serial_ = 0;
  std::size_t launched_ = 0;  ///< Of those, from the front.
  int in_flight_ = 0;
  std::deque<request*> landed_;  ///< Read, and not yet delivered.
  std::size_t backlog_bytes_ = 0;
  std::uint64_t bytes_read_ = 0;

  std::vector<read_request> outgoing_;
  std::vector<finished_read> incoming_;
  std::vector<std::pair<const std::byte*, std::span<std::byte>>> copies_;
  std::vector<finished_range> finished_;
  std::unique_ptr<read_queue> queue_;  ///< Goes first, and waits for what is in flight.
};

}  // namespace strata::detail
