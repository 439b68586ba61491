#include "strata/os/read_queue.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <liburing.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

#include "strata/os/file.hpp"

namespace strata::detail {
namespace {

read_outcome failure(int code) { return {0, {code, std::generic_category()}}; }

bool is_same_file(int one, int other) {
  struct stat first{};
  struct stat second{};
  return ::fstat(one, &first) == 0 && ::fstat(other, &second) == 0 && first.st_dev == second.st_dev &&
         first.st_ino == second.st_ino;
}

/// Opens the same file again with other flags. If its path now leads to another file, the link in
/// /proc/self/fd still reaches the original.
int reopen(const file& source, int flags) {
  const auto original = static_cast<int>(source.handle());
  for (const std::string& path : {source.path().string(), fmt::format("/proc/self/fd/{}", original)}) {
    const int descriptor = ::open(path.c_str(), flags | O_NONBLOCK);
    if (descriptor < 0) continue;
    if (is_same_file(descriptor, original) && ::fcntl(descriptor, F_SETFL, flags) == 0) return descriptor;
    ::close(descriptor);
  }
  return -1;
}

class uring_queue final : public read_queue {
 public:
  explicit uring_queue(int depth) : open_(::io_uring_queue_init(depth, &ring_, 0) == 0) {}
  uring_queue(const uring_queue&) = delete;
  uring_queue& operator=(const uring_queue&) = delete;

  ~uring_queue() override {
    while (in_flight_ > 0) {
      ::io_uring_submit_and_wait(&ring_, 1);
      const unsigned finished = ::io_uring_cq_ready(&ring_);
      ::io_uring_cq_advance(&ring_, finished);
      in_flight_ -= finished;
    }
    if (open_) ::io_uring_queue_exit(&ring_);
  }

  /// Whether io_uring is usable. IORING_OP_READ needs Linux 5.6, and a seccomp filter may allow creating a
  /// ring but block io_uring_enter.
  bool works() {
    io_uring_probe* known = open_ ? ::io_uring_get_probe_ring(&ring_) : nullptr;
    const bool reads = known && ::io_uring_opcode_supported(known, IORING_OP_READ);
    ::io_uring_free_probe(known);
    return reads && ::io_uring_enter(ring_.ring_fd, 0, 0, 0, nullptr) == 0;
  }

  void submit(std::span<const read_request> requests) override {
    for (const read_request& request : requests) {
      io_uring_sqe* entry = ::io_uring_get_sqe(&ring_);
      ::io_uring_prep_read(entry, static_cast<int>(request.source->handle()), request.out.data(),
                           request.out.size(), request.offset);
      ::io_uring_sqe_set_data64(entry, request.tag);
    }
    in_flight_ += requests.size();
    ::io_uring_submit(&ring_);  // Entries that the kernel cannot take yet are submitted by `collect`.
  }

  void collect(std::vector<finished_read>& finished, bool wait) override {
    const std::size_t before = finished.size();
    do {
      if (wait || ::io_uring_sq_ready(&ring_) > 0) ::io_uring_submit_and_wait(&ring_, wait ? 1 : 0);
      for (io_uring_cqe* entry = nullptr; ::io_uring_peek_cqe(&ring_, &entry) == 0; --in_flight_) {
        finished.push_back({entry->user_data, entry->res < 0
                                                  ? failure(-entry->res)
                                                  : read_outcome{static_cast<std::size_t>(entry->res)}});
        ::io_uring_cqe_seen(&ring_, entry);
      }
    } while (wait && finished.size() == before);
  }

 private:
  io_uring ring_{};
  bool open_;
  std::size_t in_flight_ = 0;
};

}  // namespace

std::unique_ptr<read_handle> read_handle::open(const file& source, read_mode mode) {
  const int descriptor = reopen(source, O_RDONLY | O_CLOEXEC | (mode == read_mode::direct ? O_DIRECT : 0));
  if (descriptor < 0) return nullptr;
  ::posix_fadvise(descriptor, 0, 0, POSIX_FADV_RANDOM);
  return std::unique_ptr<read_handle>(new read_handle(descriptor));
}

read_handle::~read_handle() { ::close(static_cast<int>(handle_)); }

read_outcome read_handle::read(std::uint64_t offset, std::span<std::byte> out) const {
  while (true) {
    const ssize_t count =
        ::pread(static_cast<int>(handle_), out.data(), out.size(), static_cast<off_t>(offset));
    if (count >= 0) return {static_cast<std::size_t>(count)};
    if (errno != EINTR) return failure(errno);
  }
}

std::unique_ptr<read_queue> open_system_queue(int depth) {
  auto queue = std::make_unique<uring_queue>(depth);
  return queue->works() ? std::move(queue) : nullptr;
}

}  // namespace strata::detail
