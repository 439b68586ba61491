#pragma once

#include <memory>
#include <vector>

namespace strata::detail::cpu {

/// A fork-join pool with work stealing, for loops that last microseconds. The calling thread works too. Idle
/// workers spin for a millisecond, and then sleep.
class thread_pool {
 public:
  /// The caller counts as one of the `threads`. 0 means one for each of `cores` or, if that is empty, for
  /// each physical core. Workers are pinned to the cores after the first, which is left to the caller.
  explicit thread_pool(int threads, const std::vector<int>& cores = {});
  ~thread_pool();
  thread_pool(const thread_pool&) = delete;
  thread_pool& operator=(const thread_pool&) = delete;

  int size() const { return size_; }

  /// Runs task(0), ..., task(count - 1), and returns when all have ended. If some throw, it rethrows one of
  /// their exceptions. Called by one thread at a time, and never from a task.
  ///
  /// Thread t starts at `first_of(t, count)` and works upwards, so a task may prefetch for the next. Threads
  /// that run out of tasks steal from the far end of the others' ranges.
  template <class Task>
  void for_each(int count, Task&& task) {
    if (count <= 1 || size_ == 1) {
      for (int index = 0; index < count; ++index) task(index);
      return;
    }
    auto call = [&task](int index) { task(index); };
    run(count, &call, [](void* closure, int index) { (*static_cast<decltype(call)*>(closure))(index); });
  }

  int first_of(int thread, int count) const {
    return static_cast<int>((static_cast<long long>(count) * thread + size_ - 1) / size_);
  }

 private:
  class team;

  void run(int count, void* closure, void (*call)(void*, int));

  int size_;
  std::unique_ptr<team> team_;
};

}  // namespace strata::detail::cpu
