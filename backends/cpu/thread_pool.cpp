#include "cpu/thread_pool.hpp"

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "strata/core/fail.hpp"
#include "strata/os/cores.hpp"

namespace strata::detail::cpu {
namespace {

using namespace std::chrono_literals;

constexpr int max_threads = 1024;

/// One thread's range of unclaimed task indices. The owner claims from the front, and other threads steal
/// from the back. A thread reads the loop's closure only after a claim, because the loop cannot end while it
/// holds a task.
class alignas(128) share {
 public:
  void assign(int first, int end) { range_.store(end * one_end + first, std::memory_order_release); }
  bool empty() const { return is_empty(range_.load(std::memory_order_relaxed)); }

  /// Returns a task index, or -1 if none is left.
  int claim(bool from_front) {
    std::uint64_t range = range_.load(std::memory_order_relaxed);
    while (!is_empty(range)) {
      if (range_.compare_exchange_weak(range, from_front ? range + 1 : range - one_end,
                                       std::memory_order_acquire))
        return static_cast<int>(from_front ? range % one_end : range / one_end - 1);
    }
    return -1;
  }

 private:
  static constexpr std::uint64_t one_end = std::uint64_t{1} << 32;
  static bool is_empty(std::uint64_t range) { return range % one_end == range / one_end; }

  std::atomic<std::uint64_t> range_{0};
};

/// Spins until `ready()` or the time limit, and returns whether it came true. After 100 us it starts to
/// yield, since the thread that it waits for may need this core.
template <class Condition>
bool spin_until(Condition ready, std::chrono::nanoseconds limit) {
  if (ready()) return true;
  const auto start = std::chrono::steady_clock::now();
  while (true) {
    for (int spin = 0; spin < 64; ++spin) {
      if (ready()) return true;
      __builtin_ia32_pause();
    }
    const auto waited = std::chrono::steady_clock::now() - start;
    if (waited > limit) return false;
    if (waited > 100us) std::this_thread::yield();
  }
}

int checked_size(int threads) {
  if (threads < 0 || threads > max_threads)
    fail("{} is {}; give 1 to {}, or 0 for one on each core", option_name("threads"), threads, max_threads);
  return threads == 0 ? usable_cores() : threads;
}

}  // namespace

class thread_pool::team {
 public:
  explicit team(int size) : shares_(size) {}

  ~team() {
    stopping_ = true;
    wake();
    for (std::thread& worker : workers_) worker.join();
  }

  void start(const std::vector<int>& cores) {
    for (int self = 1; self < size(); ++self) {
      const int core = shares_.size() <= cores.size() ? cores[self] : -1;
      workers_.emplace_back([this, self, core] {
        if (core >= 0) pin_this_thread(core);
        serve(self);
      });
    }
  }

  void run(const thread_pool& pool, int count, void* closure, void (*call)(void*, int)) {
    closure_ = closure;
    call_ = call;
    unfinished_.store(count, std::memory_order_relaxed);
    for (int thread = 0; thread < size(); ++thread)
      shares_[thread].assign(pool.first_of(thread, count), pool.first_of(thread + 1, count));
    // There is no fence here, so a worker that falls asleep at this very moment may miss the loop. The other
    // threads then steal its tasks.
    if (has_sleepers_.load(std::memory_order_relaxed)) wake();
    work(0);
    spin_until([&] { return unfinished_.load(std::memory_order_acquire) == 0; },
               std::chrono::nanoseconds::max());
    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
  }

 private:
  int size() const { return static_cast<int>(shares_.size()); }

  void serve(int self) {
    while (!stopping_) {
      if (spin_until([&] { return !shares_[self].empty() || stopping_; }, 1ms)) {
        work(self);
      } else {
        sleep(self);
      }
    }
  }

  void work(int self) {
    for (int step = 0; step < size(); ++step) {
      share& from = shares_[(self + step) % size()];
      int finished = 0;
      for (int index = from.claim(step == 0); index >= 0; index = from.claim(step == 0), ++finished)
        perform(index);
      if (finished > 0) unfinished_.fetch_sub(finished, std::memory_order_release);
    }
  }

  void perform(int index) {
    try {
      call_(closure_, index);
    } catch (...) {
      const std::lock_guard lock(mutex_);
      failure_ = std::current_exception();
    }
  }

  /// Also checks the share once more, since a loop may have started before `has_sleepers_` was set.
  void sleep(int self) {
    std::unique_lock lock(mutex_);
    has_sleepers_ = true;
    alarm_.wait(lock, [&, slept_at = wakings_] {
      return wakings_ != slept_at || !shares_[self].empty() || stopping_;
    });
  }

  void wake() {
    {
      const std::lock_guard lock(mutex_);
      has_sleepers_ = false;
      ++wakings_;
    }
    alarm_.notify_all();
  }

  std::vector<share> shares_;
  std::vector<std::thread> workers_;
  std::atomic<bool> stopping_{false};
  std::atomic<bool> has_sleepers_{false};

  alignas(128) void* closure_ = nullptr;
  void (*call_)(void*, int) = nullptr;
  alignas(128) std::atomic<int> unfinished_{0};

  alignas(128) std::mutex mutex_;
  std::condition_variable alarm_;
  std::uint64_t wakings_ = 0;
  std::exception_ptr failure_;
};

thread_pool::thread_pool(int threads, const std::vector<int>& cores)
    : size_(checked_size(threads == 0 ? static_cast<int>(cores.size()) : threads)),
      team_(std::make_unique<team>(size_)) {
  try {
    team_->start(cores.empty() ? physical_cores() : cores);
  } catch (const std::system_error& refusal) {
    fail("the system would not start {} threads ({}); lower {}", size_, refusal.what(),
         option_name("threads"));
  }
}

thread_pool::~thread_pool() = default;

void thread_pool::run(int count, void* closure, void (*call)(void*, int)) {
  team_->run(*this, count, closure, call);
}

}  // namespace strata::detail::cpu
