#include "write_queue.hpp"

namespace strata::detail {

write_queue::write_queue(disk_tier& disk, const snapshot_format& format)
    : disk_(disk), format_(format), thread_([this] { work(); }) {}

write_queue::~write_queue() {
  {
    const std::scoped_lock lock(mutex_);
    closing_ = true;
  }
  changed_.notify_all();
  thread_.join();
}

write_queue::position write_queue::erase(position where) {
  tally_.remove(**where);
  return queue_.erase(where);
}

void write_queue::add(shared_conversation leaving, std::uint64_t most_bytes) {
  const std::scoped_lock lock(mutex_);
  tally_.add(*leaving);
  queue_.push_back(std::move(leaving));
  while (tally_.bytes() > most_bytes && queue_.size() > 2) erase(std::next(queue_.begin()));
  changed_.notify_all();
}

bool write_queue::erase_labelled(std::uint64_t label) {
  std::unique_lock lock(mutex_);
  const auto labelled = [&](const shared_conversation& each) { return each->owner.has(label); };
  if (std::ranges::none_of(queue_, labelled)) return false;
  for (auto next = std::next(queue_.begin()); next != queue_.end();)
    next = labelled(*next) ? erase(next) : std::next(next);
  changed_.wait(lock, [&] { return queue_.empty() || !labelled(queue_.front()); });
  return true;
}

std::vector<shared_conversation> write_queue::contents() const {
  const std::scoped_lock lock(mutex_);
  return {queue_.begin(), queue_.end()};
}

std::uint64_t write_queue::bytes() const {
  const std::scoped_lock lock(mutex_);
  return tally_.bytes();
}

void write_queue::wait_for(std::uint64_t most_bytes) const {
  std::unique_lock lock(mutex_);
  changed_.wait(
      lock, [&] { return tidied_ && (queue_.empty() || (most_bytes > 0 && tally_.bytes() <= most_bytes)); });
}

void write_queue::work() {
  disk_.tidy(format_);
  std::unique_lock lock(mutex_);
  tidied_ = true;
  for (;;) {
    changed_.notify_all();
    changed_.wait(lock, [&] { return closing_ || !queue_.empty(); });
    if (queue_.empty()) break;
    const kv_snapshot& leaving = *queue_.front();
    lock.unlock();
    disk_.save(leaving, format_);
    lock.lock();
    erase(queue_.begin());
  }
  lock.unlock();
  disk_.tidy(format_);  // Other servers may have written to the folder meanwhile.
}

}  // namespace strata::detail
