#include "strata/serve/http/handler_pool.hpp"

#include <algorithm>
#include <utility>

#include "strata/core/parse.hpp"
#include "strata/os/cores.hpp"

namespace strata::detail::serve {
namespace {

constexpr std::size_t ordinary_threads = 4, report_threads = 2, control_threads = 2;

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

void pin_to_one_of(const std::vector<int>& cpus, std::size_t number) {
  if (!cpus.empty()) pin_this_thread(cpus[number % cpus.size()]);
}

handler_pool::handler_pool(std::uint64_t body_budget, const std::vector<int>& cpus,
                           refusal_listener on_refusal)
    : body_budget_(body_budget), on_refusal_(std::move(on_refusal)) {
  const auto staff = [&](lane& which, std::size_t count) {
    while (count-- > 0)
      threads_.emplace_back([this, &which, cpus, number = threads_.size() + 1] {
        pin_to_one_of(cpus, number);
        work(which);
      });
  };
  staff(ordinary_, ordinary_threads);
  staff(reports_, report_threads);
  staff(control_, control_threads);
}

handler_pool::~handler_pool() {
  const std::lock_guard lock(mutex_);
  stopping_ = true;
  for (lane* each : {&ordinary_, &reports_, &control_}) each->changed.notify_all();
}

void handler_pool::account_for(received_request& request, std::uint64_t body_bytes) {
  if (!request.counted_bytes)
    request.counted_bytes = {new std::uint64_t(0), [total = body_bytes_](const std::uint64_t* share) {
                               *total -= *share;
                               delete share;
                             }};
  *body_bytes_ += body_bytes - std::exchange(*request.counted_bytes, body_bytes);
  if (*body_bytes_ > body_budget_)
    throw http_error(429, "too many large requests are arriving at once; try again shortly");
}

void handler_pool::run(const route& target, std::shared_ptr<received_request> request,
                       std::shared_ptr<response_channel> channel) {
  task next{&target, std::move(request), std::move(channel)};
  if (target.instant) return handle(next);
  lane& chosen = target.controls ? control_ : target.method == "GET" ? reports_ : ordinary_;
  const std::lock_guard lock(mutex_);
  // Dropping the requests of disconnected clients keeps the queue no longer than the number of connections.
  std::erase_if(chosen.waiting, [](const task& earlier) { return earlier.channel->abandoned(); });
  chosen.waiting.push_back(std::move(next));
  chosen.changed.notify_one();
}

void handler_pool::work(lane& mine) {
  while (true) {
    std::unique_lock lock(mutex_);
    mine.changed.wait(lock, [&] { return stopping_ || !mine.waiting.empty(); });
    if (stopping_) return;
    const task next = std::move(mine.waiting.front());
    mine.waiting.pop_front();
    lock.unlock();
    if (!next.channel->abandoned()) handle(next);
  }
}

void handler_pool::handle(const task& next) const {
  const std::shared_ptr<responder> out = response_channel::lend(next.channel);
  try {
    next.target->handle(*next.request, out);
  } catch (const std::exception&) {
    const http_error problem = http_error::from(std::current_exception());
    on_refusal_(*next.request, problem);
    out->send(next.target->shape_error(problem));
  }
}

}  // namespace strata::detail::serve
