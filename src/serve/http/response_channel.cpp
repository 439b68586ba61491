#include "strata/serve/http/response_channel.hpp"

#include <utility>

#include "strata/core/sizes.hpp"

namespace strata::detail::serve {
namespace {

constexpr std::size_t longest_backlog = 16 * mib;

}  // namespace

std::shared_ptr<responder> response_channel::lend(const std::shared_ptr<response_channel>& channel) {
  static const http_response forgotten =
      plain_error({500, "the request was dropped unanswered; send it again"});
  return {channel.get(), [channel](responder* /*same*/) {
            channel->end_stream();
            channel->send(forgotten);
          }};
}

void response_channel::send(http_response response) {
  std::unique_lock lock(mutex_);
  if (stage_ != stage::waiting) return;
  ready_.streams = !response.long_body.empty();
  ready_.text = ready_.streams ? std::move(response.long_body) : lazy_text();
  ready_.head = std::move(response);
  finish(lock);
}

void response_channel::begin_stream(std::string content_type) {
  const std::lock_guard lock(mutex_);
  if (stage_ != stage::waiting) return;
  stage_ = stage::streaming;
  // The header stops an nginx proxy from buffering the events.
  ready_.head = {.content_type = std::move(content_type), .headers = {{"X-Accel-Buffering", "no"}}};
  ready_.streams = true;
  announce();
}

void response_channel::write(lazy_text text) {
  std::unique_lock lock(mutex_);
  if (stage_ != stage::streaming) return;
  if (ready_.text.ready_bytes() > longest_backlog) {
    lock.unlock();
    return abandon();
  }
  ready_.text.splice(std::move(text));
  announce();
}

void response_channel::end_stream() {
  std::unique_lock lock(mutex_);
  if (stage_ == stage::streaming) finish(lock);
}

void response_channel::when_silent(std::function<void()> action) {
  const std::lock_guard lock(mutex_);
  on_silence_ = std::move(action);
}

void response_channel::when_client_leaves(std::function<void()> action) {
  std::unique_lock lock(mutex_);
  if (stage_ == stage::abandoned) {
    lock.unlock();
    action();
  } else if (stage_ != stage::ended) {
    on_disconnect_.push_back(std::move(action));
  }
}

response_channel::delivery response_channel::take() {
  const std::lock_guard lock(mutex_);
  announced_ = false;
  return std::exchange(ready_, {});
}

void response_channel::send_keep_alive() {
  std::unique_lock lock(mutex_);
  if (stage_ != stage::streaming || !ready_.text.empty() || !on_silence_) return;
  const std::function<void()> action = on_silence_;
  lock.unlock();
  action();
}

void response_channel::abandon() {
  std::unique_lock lock(mutex_);
  if (wake_ && stage_ != stage::ended) wake_();
  wake_ = nullptr;
  if (stage_ != stage::ended) stage_ = stage::abandoned;
  ready_ = {};
  const auto actions = std::exchange(on_disconnect_, {});
  lock.unlock();
  for (const auto& action : actions) action();
}

bool response_channel::abandoned() const {
  const std::lock_guard lock(mutex_);
  return stage_ == stage::abandoned;
}

void response_channel::announce() {
  if (!std::exchange(announced_, true)) wake_();
}

void response_channel::finish(std::unique_lock<std::mutex>& lock) {
  stage_ = stage::ended;
  ready_.ended = true;
  announce();
  const auto needless = std::exchange(on_disconnect_, {});
  lock.unlock();
}

}  // namespace strata::detail::serve
