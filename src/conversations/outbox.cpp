#include "outbox.hpp"

namespace strata::detail {

outbox::outbox(disk_shelf& disk) : disk_(disk), thread_([this] { work(); }) {}

outbox::~outbox() {
  {
    const std::scoped_lock lock(mutex_);
    closing_ = true;
  }
  changed_.notify_all();
  thread_.join();
}

void outbox::add(shared_conversation leaving) {
  const std::scoped_lock lock(mutex_);
  queue_.push_back(std::move(leaving));
  changed_.notify_all();
}

std::vector<shared_conversation> outbox::contents() const {
  const std::scoped_lock lock(mutex_);
  return {queue_.begin(), queue_.end()};
}

void outbox::wait_for(std::size_t most) const {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return tidied_ && queue_.size() <= most; });
}

void outbox::work() {
  disk_.tidy();
  std::unique_lock lock(mutex_);
  tidied_ = true;
  for (;;) {
    changed_.notify_all();
    changed_.wait(lock, [&] { return closing_ || !queue_.empty(); });
    if (queue_.empty()) return;
    const conversation& leaving = *queue_.front();
    lock.unlock();
    disk_.save(leaving);
    lock.lock();
    queue_.pop_front();
  }
}

}  // namespace strata::detail
