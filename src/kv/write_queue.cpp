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
  ram_usage_.remove(**where);
  return queue_.erase(where);
}

void write_queue::add(shared_snapshot evicted, std::uint64_t most_bytes) {
  const std::scoped_lock lock(mutex_);
  ram_usage_.add(*evicted);
  queue_.push_back(std::move(evicted));
  while (ram_usage_.bytes() > most_bytes && queue_.size() > 2) erase(std::next(queue_.begin()));
  changed_.notify_all();
}

bool write_queue::erase_labelled(std::uint64_t label) {
  std::unique_lock lock(mutex_);
  const auto labelled = [&](const shared_snapshot& each) { return each->owner.has(label); };
  if (std::ranges::none_of(queue_, labelled)) return false;
  for (auto next = std::next(queue_.begin()); next != queue_.end();)
    next = labelled(*next) ? erase(next) : std::next(next);
  changed_.wait(lock, [&] { return queue_.empty() || !labelled(queue_.front()); });
  return true;
}

std::vector<shared_snapshot> write_queue::contents() const {
  const std::scoped_lock lock(mutex_);
  return {queue_.begin(), queue_.end()};
}

std::uint64_t write_queue::bytes() const {
  const std::scoped_lock lock(mutex_);
  return ram_usage_.bytes();
}

std::uint64_t write_queue::bytes_beyond(const kv_snapshot& in_use) const {
  const std::scoped_lock lock(mutex_);
  return ram_usage_.bytes_beyond(in_use);
}

void write_queue::wait_for(std::uint64_t most_bytes) const {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] {
    return cleaned_up_ && (queue_.empty() || (most_bytes > 0 && ram_usage_.bytes() <= most_bytes));
  });
}

void write_queue::work() {
  disk_.clean_up(format_);
  std::unique_lock lock(mutex_);
  cleaned_up_ = true;
  for (;;) {
    changed_.notify_all();
    changed_.wait(lock, [&] { return closing_ || !queue_.empty(); });
    if (queue_.empty()) break;
    const kv_snapshot& evicted = *queue_.front();
    lock.unlock();
    disk_.save(evicted, format_);
    lock.lock();
    erase(queue_.begin());
  }
  lock.unlock();
  disk_.clean_up(format_);  // Other servers may have written to the folder meanwhile.
}

}  // namespace strata::detail
