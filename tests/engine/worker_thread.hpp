#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

namespace strata::test {

/// A worker thread that runs, in order, the functions that one other thread submits.
class worker_thread {
 public:
  void add(std::function<void()> errand) {
    const std::lock_guard lock(mutex_);
    waiting_.push_back(std::move(errand));
    ++added_;
    wake_.notify_one();
  }

  std::uint64_t added() const { return added_; }
  bool has_done(std::uint64_t errands) const { return done_ >= errands; }
  void wait(std::uint64_t errands) const {
    while (!has_done(errands)) std::this_thread::yield();
  }
  void drain() const { wait(added_); }

 private:
  void work(const std::stop_token& stop) {
    for (;; ++done_) {
      std::unique_lock lock(mutex_);
      if (!wake_.wait(lock, stop, [&] { return !waiting_.empty(); })) return;
      const std::function<void()> errand = std::move(waiting_.front());
      waiting_.pop_front();
      lock.unlock();
      errand();
    }
  }

  std::mutex mutex_;
  std::condition_variable_any wake_;
  std::deque<std::function<void()>> waiting_;
  std::uint64_t added_ = 0;
  std::atomic<std::uint64_t> done_ = 0;
  std::jthread thread_{[this](const std::stop_token& stop) { work(stop); }};
};

}  // namespace strata::test
