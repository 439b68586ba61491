// The emulator's implementation of the streams, events and graphs of gpu/vendor.hpp. One host thread acts as
// the GPU, and runs the work of all streams in the order in which it was flushed. So no copy completes while
// a kernel waits for the host, which is the worst that a real driver may do.

#include <chrono>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <mutex>
#include <set>
#include <thread>
#include <utility>

#include "driver.hpp"
#include "gpu/vendor.hpp"
#include "memory.hpp"
#include "strata/core/fail.hpp"

namespace strata::detail::gpu {
namespace {

using work_list = std::vector<std::function<void()>>;

struct stream_state {
  work_list held;
  work_list* capture = nullptr;
};

/// One `signal` of an event: a point in a stream, and whether and when the GPU reached it.
struct moment {
  stream_state* stream;
  bool has_come = false;
  std::chrono::steady_clock::time_point time{};
};

using event_state = std::shared_ptr<moment>;

class card_thread {
 public:
  /// Never destroyed, as a static back end may outlive it.
  static card_thread& instance() {
    static card_thread& card = *new card_thread;
    return card;
  }

  vendor::handle create_stream() {
    const std::lock_guard lock(mutex_);
    return {*streams_.insert(new stream_state).first, [this](stream_state* stream) {
              finish_all();
              const std::lock_guard again(mutex_);
              streams_.erase(stream);
              delete stream;
            }};
  }

  void add(stream_state& stream, std::function<void()> work) {
    const std::lock_guard lock(mutex_);
    (stream.capture ? *stream.capture : stream.held).push_back(std::move(work));
    if (!emulator::driver.holds_launches) hand_over(stream);
  }

  void flush(stream_state& stream) {
    const std::lock_guard lock(mutex_);
    hand_over(stream);
  }

  void finish_all() {
    std::unique_lock lock(mutex_);
    for (stream_state* stream : streams_) hand_over(*stream);
    changed_.wait(lock, [&] { return queue_.empty(); });
  }

  void await_idle() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return queue_.empty(); });
  }

  void note_arrival(moment& point) {
    const std::lock_guard lock(mutex_);
    point.has_come = true;
    point.time = std::chrono::steady_clock::now();
  }

  bool has_come(const moment& point) {
    const std::lock_guard lock(mutex_);
    return point.has_come;
  }

  /// Returns whether the GPU has reached `point`, after waiting for that if `wait` is set. It flushes the
  /// point's stream, and rethrows any exception from earlier work.
  bool ask_about(const moment& point, bool wait) {
    std::unique_lock lock(mutex_);
    if (!point.has_come) hand_over(*point.stream);
    if (wait) changed_.wait(lock, [&] { return point.has_come; });
    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
    return point.has_come;
  }

 private:
  card_thread() {
    std::thread([this] { work(); }).detach();
  }

  void hand_over(stream_state& stream) {
    if (stream.held.empty()) return;
    std::ranges::move(stream.held, std::back_inserter(queue_));
    stream.held.clear();
    changed_.notify_all();
  }

  [[noreturn]] void work() {
    for (std::unique_lock lock(mutex_);; queue_.pop_front(), changed_.notify_all()) {
      changed_.wait(lock, [&] { return !queue_.empty(); });
      const std::function<void()>& next = queue_.front();
      lock.unlock();
      std::exception_ptr thrown;
      try {
        next();
      } catch (...) {
        thrown = std::current_exception();
      }
      lock.lock();
      if (!failure_) failure_ = thrown;
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::set<stream_state*> streams_;
  std::deque<std::function<void()>> queue_;  ///< The front item is the one that is running.
  std::exception_ptr failure_;
};

card_thread& the_card() { return card_thread::instance(); }
stream_state& state_of(const stream& on) { return *static_cast<stream_state*>(on.handle); }
event_state& state_of(const vendor::handle& event) { return *static_cast<event_state*>(event.get()); }

}  // namespace

void emulator::enqueue(const stream& on, std::function<void()> work) {
  if (!on.handle) return work();
  the_card().add(state_of(on), std::move(work));
}

void emulator::await_idle_card() { the_card().await_idle(); }

void emulator::finish_all_streams() { the_card().finish_all(); }

vendor::handle vendor::create_stream() { return the_card().create_stream(); }

void vendor::copy(const stream& on, void* to, const void* from, std::size_t bytes) {
  emulator::require_reachable(to, bytes);
  emulator::require_reachable(from, bytes);
  emulator::enqueue(on, [=] { std::memcpy(to, from, bytes); });
}

void vendor::clear(const stream& on, void* to, std::size_t bytes) {
  emulator::enqueue(on, [=] { std::memset(to, 0, bytes); });
}

void vendor::flush(const stream& on) { the_card().flush(state_of(on)); }

void vendor::drain(const stream& on) {
  const handle end = create_event(false);
  signal(on, end);
  wait(end);
}

vendor::handle vendor::create_event(bool /*timed*/) { return std::make_shared<event_state>(); }

void vendor::signal(const stream& on, const handle& event) {
  const event_state point = state_of(event) = std::make_shared<moment>(moment{&state_of(on)});
  emulator::enqueue(on, [point] { the_card().note_arrival(*point); });
}

bool vendor::happened(const handle& event) {
  if (the_card().ask_about(*state_of(event), false)) return true;
  std::this_thread::yield();  // The thread that emulates the GPU may be waiting for this core.
  return false;
}

void vendor::wait(const handle& event) { the_card().ask_about(*state_of(event), true); }

void vendor::hold(const stream& on, const handle& event) {
  emulator::enqueue(on, [point = state_of(event)] {
    if (!the_card().has_come(*point)) fail("a stream waits for another that was never flushed; flush it");
  });
}

double vendor::seconds_between(const handle& earlier, const handle& later) {
  return std::chrono::duration<double>(state_of(later)->time - state_of(earlier)->time).count();
}

vendor::handle vendor::capture(const stream& on, const std::function<void()>& work) {
  emulator::require_room_to_allocate();
  auto graph = std::make_shared<work_list>();
  const std::shared_ptr<stream_state> capturing(&state_of(on),
                                                [](stream_state* stream) { stream->capture = nullptr; });
  capturing->capture = graph.get();
  work();
  return graph;
}

void vendor::replay(const stream& on, const handle& graph) {
  for (const std::function<void()>& step : *static_cast<work_list*>(graph.get())) emulator::enqueue(on, step);
}

}  // namespace strata::detail::gpu
