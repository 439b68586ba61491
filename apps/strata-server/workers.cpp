#include "workers.hpp"

#include <curl/curl.h>

#include <algorithm>
#include <utility>

#include "common/values.hpp"
#include "strata/os/cores.hpp"

namespace strata::app {
namespace {

constexpr std::size_t ordinary_threads = 4, control_threads = 2;

std::string percent_decoded(std::string_view text) {
  if (text.empty()) return {};
  int length = 0;
  const std::unique_ptr<char, decltype(&curl_free)> decoded(
      curl_easy_unescape(nullptr, text.data(), static_cast<int>(text.size()), &length), curl_free);
  if (!decoded) throw std::bad_alloc();
  return {decoded.get(), static_cast<std::size_t>(length)};
}

/// The text before and after the first `mark`.
std::pair<std::string_view, std::string_view> cut(std::string_view text, char mark) {
  const std::size_t place = text.find(mark);
  return {text.substr(0, place), place == std::string_view::npos ? "" : text.substr(place + 1)};
}

}  // namespace

void received_request::set_target(std::string_view target) {
  const auto [place, parameters] = cut(target, '?');
  path = percent_decoded(place);
  while (path.size() > 1 && path.ends_with('/')) path.pop_back();
  std::string spaced(parameters);
  std::ranges::replace(spaced, '+', ' ');
  for (const std::string_view pair : split(spaced, '&')) {
    const auto [name, value] = cut(pair, '=');
    if (!name.empty()) query[percent_decoded(name)] = percent_decoded(value);
  }
}

void keep_to(const std::vector<int>& cpus, std::size_t number) {
  if (!cpus.empty()) detail::pin_this_thread(cpus[number % cpus.size()]);
}

workers::workers(std::uint64_t body_budget, const std::vector<int>& cpus) : body_budget_(body_budget) {
  for (std::size_t number = 0; number < ordinary_threads + control_threads; ++number)
    threads_.emplace_back([this, cpus, number] {
      keep_to(cpus, number + 1);
      work(number < ordinary_threads ? ordinary_ : control_);
    });
}

workers::~workers() {
  const std::lock_guard lock(mutex_);
  stopping_ = true;
  ordinary_.changed.notify_all();
  control_.changed.notify_all();
}

void workers::account_for(received_request& request, std::uint64_t body_bytes) {
  if (!request.counted_bytes)
    request.counted_bytes = {new std::uint64_t(0), [total = body_bytes_](const std::uint64_t* share) {
                               *total -= *share;
                               delete share;
                             }};
  *body_bytes_ += body_bytes - std::exchange(*request.counted_bytes, body_bytes);
  if (*body_bytes_ > body_budget_)
    throw http_error(429, "too many large requests are arriving at once; try again shortly");
}

void workers::run(const route& target, std::shared_ptr<received_request> request,
                  std::shared_ptr<reply_channel> channel) {
  task next{&target, std::move(request), std::move(channel)};
  if (target.instant) return next.run();
  lane& chosen = target.controls ? control_ : ordinary_;
  const std::lock_guard lock(mutex_);
  // Without those whose clients have left, the queue is no longer than the list of connections.
  std::erase_if(chosen.waiting, [](const task& earlier) { return earlier.channel->abandoned(); });
  chosen.waiting.push_back(std::move(next));
  chosen.changed.notify_one();
}

void workers::work(lane& mine) {
  while (true) {
    std::unique_lock lock(mutex_);
    mine.changed.wait(lock, [&] { return stopping_ || !mine.waiting.empty(); });
    if (stopping_) return;
    const task next = std::move(mine.waiting.front());
    mine.waiting.pop_front();
    lock.unlock();
    if (!next.channel->abandoned()) next.run();
  }
}

void workers::task::run() const {
  const std::shared_ptr<responder> out = reply_channel::lend(channel);
  try {
    target->handle(*request, out);
  } catch (const std::exception&) {
    out->send(target->shape_error(http_error::from(std::current_exception())));
  }
}

}  // namespace strata::app
