#pragma once

#include <condition_variable>
#include <mutex>

namespace strata::test {

/// Like `std::latch`, which can miss its wake-up in MinGW's GCC 12.
class latch {
 public:
  explicit latch(int count) : count_(count) {}

  void count_down() {
    const std::lock_guard lock(mutex_);
    if (--count_ == 0) opened_.notify_all();
  }

  void wait() {
    std::unique_lock lock(mutex_);
    opened_.wait(lock, [this] { return count_ <= 0; });
  }

 private:
  std::mutex mutex_;
  std::condition_variable opened_;
  int count_;
};

}  // namespace strata::test
