#include "strata/os/read_queue.hpp"

#include <set>

#include "file_readers.hpp"
#include "strata/os/file.hpp"

namespace strata::detail {

using namespace windows;

namespace {

class port_queue final : public read_queue {
 public:
  port_queue(HANDLE port, int depth) : port_(port), reads_(depth), entries_(depth) {
    for (pending_read& read : reads_) spare_.push_back(&read);
  }
  port_queue(const port_queue&) = delete;
  port_queue& operator=(const port_queue&) = delete;

  ~port_queue() override {
    for (std::vector<finished_read> dropped; spare_.size() < reads_.size();) collect(dropped, true);
    ::CloseHandle(port_);
  }

  void submit(std::span<const read_request> requests) override {
    for (const read_request& request : requests) {
      if (!join(*request.source) || !start(request)) refused_.push_back({request.tag, failed_read()});
    }
  }

  void collect(std::vector<finished_read>& finished, bool wait) override {
    const DWORD patience = wait && refused_.empty() ? INFINITE : 0;
    finished.insert(finished.end(), refused_.begin(), refused_.end());
    refused_.clear();

    ULONG count = 0;
    if (!::GetQueuedCompletionStatusEx(port_, entries_.data(), static_cast<ULONG>(entries_.size()), &count,
                                       patience, FALSE))
      return;
    for (const OVERLAPPED_ENTRY& entry : std::span(entries_).first(count)) {
      auto* read = static_cast<pending_read*>(entry.lpOverlapped);
      DWORD bytes = 0;
      const bool done = ::GetOverlappedResult(read->source, read, &bytes, FALSE);
      finished.push_back({read->tag, done ? read_outcome{bytes} : failed_read()});
      spare_.push_back(read);
    }
  }

 private:
  struct pending_read : OVERLAPPED {
    HANDLE source;
    std::uint64_t tag;
  };

  /// Associates a handle with the completion port, which can be done only once and never undone. From then on
  /// its reads are not cancelled when the thread that started them exits.
  bool join(const read_handle& source) {
    if (joined_.contains(&source)) return true;
    if (!::CreateIoCompletionPort(native(source.handle()), port_, 0, 0)) return false;
    joined_.insert(&source);
    return true;
  }

  /// Starts one read. The port gets a completion for a read that succeeds immediately, but none for a read
  /// that fails immediately.
  bool start(const read_request& request) {
    pending_read& read = *spare_.back();
    read = {overlapped_at(request.offset), native(request.source->handle()), request.tag};
    if (!::ReadFile(read.source, request.out.data(), static_cast<DWORD>(request.out.size()), nullptr,
                    &read) &&
        ::GetLastError() != ERROR_IO_PENDING)
      return false;
    spare_.pop_back();
    return true;
  }

  HANDLE port_;
  std::vector<pending_read> reads_;
  std::vector<pending_read*> spare_;
  std::vector<OVERLAPPED_ENTRY> entries_;
  std::vector<finished_read> refused_;
  std::set<const read_handle*> joined_;
};

}  // namespace

std::unique_ptr<read_handle> read_handle::open(const file& source, read_mode mode) {
  if (mode == read_mode::direct && has_reader(source, read_mode::cached)) return nullptr;
  const DWORD caching = mode == read_mode::direct ? FILE_FLAG_NO_BUFFERING : FILE_FLAG_RANDOM_ACCESS;
  const HANDLE opened =
      ::ReOpenFile(native(source.handle()), GENERIC_READ, share_all, FILE_FLAG_OVERLAPPED | caching);
  if (opened == INVALID_HANDLE_VALUE) return nullptr;
  note_reader(opened, source, mode);
  return std::unique_ptr<read_handle>(new read_handle(stored(opened)));
}

read_handle::~read_handle() {
  forget_reader(native(handle_));
  ::CloseHandle(native(handle_));
}

read_outcome read_handle::read(std::uint64_t offset, std::span<std::byte> out) const {
  return read_and_wait(native(handle_), offset, out);
}

std::unique_ptr<read_queue> open_system_queue(int depth) {
  // Set no concurrency limit: any running thread that has ever collected from the port would count against
  // it.
  const HANDLE port = ::CreateIoCompletionPort(INVALID_HANDLE_VALUE, nullptr, 0, MAXLONG);
  return port ? std::make_unique<port_queue>(port, depth) : nullptr;
}

}  // namespace strata::detail
