#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "strata/core/fail.hpp"
#include "strata/os/read_queue.hpp"

namespace strata::detail {
namespace {

/// Enough threads to keep a disk's queue full. They use little CPU, since they block in their reads.
constexpr std::size_t most_threads = 32;

class threaded_queue final : public read_queue {
 public:
  explicit threaded_queue(int depth) : thread_limit_(std::min<std::size_t>(depth, most_threads)) {
    if (!add_thread()) fail("the system would not start a thread to read with; raise its limit on processes");
  }
  threaded_queue(const threaded_queue&) = delete;
  threaded_queue& operator=(const threaded_queue&) = delete;

  ~threaded_queue() override {
    {
      const std::lock_guard lock(mutex_);
      stopping_ = true;
    }
    work_came_.notify_all();
    for (std::thread& thread : threads_) thread.join();
  }

  void submit(std::span<const read_request> requests) override {
    in_flight_ += requests.size();
    {
      const std::lock_guard lock(mutex_);
      waiting_.insert(waiting_.end(), requests.begin(), requests.end());
    }
    for (std::size_t i = 0; i < requests.size(); ++i) work_came_.notify_one();
    while (threads_.size() < std::min(in_flight_, thread_limit_) && add_thread()) {
    }
  }

  void collect(std::vector<finished_read>& finished, bool wait) override {
    if (!wait && !has_finished_.load(std::memory_order_relaxed)) return;
    std::unique_lock lock(mutex_);
    if (wait) read_finished_.wait(lock, [&] { return !finished_.empty(); });
    finished.insert(finished.end(), finished_.begin(), finished_.end());
    in_flight_ -= finished_.size();
    finished_.clear();
    has_finished_ = false;
  }

 private:
  bool add_thread() {
    try {
      threads_.emplace_back([this] { serve(); });
      return true;
    } catch (const std::system_error&) {
      thread_limit_ = threads_.size();
      return false;
    }
  }

  void serve() {
    std::unique_lock lock(mutex_);
    while (true) {
      work_came_.wait(lock, [&] { return stopping_ || !waiting_.empty(); });
      if (stopping_) return;
      const read_request request = waiting_.front();
      waiting_.pop_front();
      lock.unlock();
      const read_outcome outcome = request.source->read(request.offset, request.out);
      lock.lock();
      finished_.push_back({request.tag, outcome});
      has_finished_ = true;
      read_finished_.notify_one();
    }
  }

  std::size_t thread_limit_;
  std::size_t in_flight_ = 0;
  std::vector<std::thread> threads_;

  std::mutex mutex_;
  std::condition_variable work_came_, read_finished_;
  std::deque<read_request> waiting_;
  std::vector<finished_read> finished_;
  std::atomic<bool> has_finished_ = false;
  bool stopping_ = false;
};

}  // namespace

std::unique_ptr<read_queue> open_threaded_queue(int depth) { return std::make_unique<threaded_queue>(depth); }

}  // namespace strata::detail
