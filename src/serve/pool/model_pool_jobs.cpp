// The half of `model_pool` that admits jobs and routes them to replicas.

#include "pool/model_pool.hpp"
#include "strata/core/option_name.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <future>
#include <utility>

namespace strata::detail::serve {

std::string_view name_of(model_state state) {
  constexpr std::array names{"unloaded", "loading", "ready", "unloading", "failed", "stopping"};
  return names.at(static_cast<std::size_t>(state));
}

void model_pool::submit(job work, request_label label) {
  hooks_.prepare(work);
  waiting_job next{.work = std::move(work)};
  const std::lock_guard lock(mutex_);
  check_admission(label.jobs);
  next.tracker =
      std::make_shared<tracked_job>(next.work, card_.name, std::move(label), log_,
                                    [this](std::optional<int> at, outcome end) { return end_job(at, end); });
  next.work.listener = next.tracker;
  ++submitted_;
  wanted_ = true;
  unloads_when_idle_ = false;
  if (const auto chosen = choose_replica(next.work))
    dispatch(next, *chosen);
  else
    queue_.push_back(std::move(next));
  count_jobs(1);
}

bool model_pool::erase(std::uint64_t label) {
  held_lock lock(mutex_);
  // An engine that is closing is writing its conversations to disk, where the caller erases them next.
  changed_.wait(lock, [this] { return closing_ == 0; });
  for (waiting_job& next : queue_)
    if (next.work.owner.has(label)) next.work.keeps = false;
  std::vector<std::future<bool>> answers;
  for (const replica& one : replicas_) {
    if (!one.engine) continue;
    const auto promise = std::make_shared<std::promise<bool>>();
    answers.push_back(promise->get_future());
    one.engine->erase(label, [promise](bool found) { promise->set_value(found); });
  }
  lock.unlock();
  bool found = false;
  for (std::future<bool>& answer : answers) found = answer.get() || found;
  return found;
}

void model_pool::check_admission(int together) {
  if (stopping_) throw stopping();
  notice_failures();
  int slots = 0;
  for (const replica& one : replicas_) slots += one.serves() ? one.engine->status().slots : 0;
  if (slots > 0 && together > slots + options_.max_queue)
    throw http_error(
        400, fmt::format("{} replies are more than the server holds at once; ask for fewer, or raise {}",
                         together, option_name("max_queue")));
  if (jobs_ >= std::max(slots, 1) + options_.max_queue)
    throw http_error(429, "the queue is full; try again shortly, or raise " + option_name("max_queue"));
}

std::optional<int> model_pool::choose_replica(const job& work) const {
  if (!any_serves() || giving_way_) return std::nullopt;
  if (replicas_.size() == 1) return 0;
  if (const auto home = affinity_.find(work); home && replicas_[*home].serves()) return home;
  const auto burden = [](const replica& one) { return std::tuple(!one.serves(), one.jobs, one.last_job); };
  return static_cast<int>(std::ranges::min_element(replicas_, {}, burden) - replicas_.begin());
}

void model_pool::dispatch(const waiting_job& next, int chosen) {
  replica& target = replicas_[chosen];
  next.tracker->assign(chosen);
  try {
    target.engine->submit(next.work);
  } catch (const std::exception&) {
    next.tracker->assign(std::nullopt);
    throw;
  }
  ++target.jobs;
  target.last_job = submitted_;
  if (replicas_.size() > 1) affinity_.remember(next.work, chosen);
}

std::exception_ptr model_pool::end_job(std::optional<int> at, outcome end) {
  const std::lock_guard lock(mutex_);
  count_jobs(-1);
  if (!at) return nullptr;
  replica& home = replicas_[*at];
  --home.jobs;
  if (end == outcome::stop || end == outcome::length) {
    home.failures = 0;
    return nullptr;
  }
  notice_failures();
  if (!home.problem.empty()) return std::make_exception_ptr(http_error(503, home.problem));
  return stopping_ ? std::make_exception_ptr(stopping()) : nullptr;
}

void model_pool::unload_when_idle() {
  const std::lock_guard lock(mutex_);
  unloads_when_idle_ = true;
  count_jobs(0);
}

void model_pool::count_jobs(int change) {
  jobs_ += change;
  last_use_ = clock::now();
  if (jobs_ == 0) awake_.reset();
  if (jobs_ == 0 && std::exchange(unloads_when_idle_, false)) wanted_ = false;
  if (jobs_ > 0 && !awake_ && options_.prevent_sleep) awake_.emplace();
  changed_.notify_all();
}

void model_pool::clear_queue(held_lock& lock, const std::exception_ptr& problem) {
  std::vector<std::pair<waiting_job, std::exception_ptr>> failed;
  for (waiting_job& next : std::exchange(queue_, {})) {
    try {
      if (const auto chosen = choose_replica(next.work))
        dispatch(next, *chosen);
      else
        failed.emplace_back(std::move(next), problem);
    } catch (const std::exception&) {
      failed.emplace_back(std::move(next), std::current_exception());
    }
  }
  lock.unlock();
  for (const auto& [job, why] : std::exchange(failed, {})) job.tracker->on_failure(why);
  lock.lock();
}

void model_pool::tick() {
  held_lock lock(mutex_);
  notice_failures();
  const clock::time_point now = clock::now();
  if (options_.idle_unload > duration::zero() && jobs_ == 0 && any_serves() &&
      now - last_use_ > options_.idle_unload) {
    wanted_ = false;
    changed_.notify_all();
  }
  std::vector<waiting_job> leaving;
  for (waiting_job& next : std::exchange(queue_, {}))
    (next.work.is_cancelled() || now - next.since > options_.start_timeout ? leaving : queue_)
        .push_back(std::move(next));
  lock.unlock();
  for (const waiting_job& next : leaving) {
    if (next.work.is_cancelled())
      next.tracker->on_finish({.finish = finish_reason::cancelled});
    else
      next.tracker->on_failure(std::make_exception_ptr(too_slow()));
  }
}

model_state model_pool::state() const {
  if (stopping_) return model_state::stopping;
  if (any_serves()) return model_state::ready;
  if (opening_) return model_state::loading;
  if (std::ranges::any_of(replicas_, [](const replica& one) { return !one.problem.empty(); }))
    return model_state::failed;
  if (wanted_) return model_state::loading;
  return closing_ > 0 ? model_state::unloading : model_state::unloaded;
}

pool_report model_pool::report() {
  const std::lock_guard lock(mutex_);
  notice_failures();
  pool_report all{.state = state()};
  for (int index = 0; index < std::ssize(replicas_); ++index) {
    const replica& one = replicas_[index];
    if (!one.problem.empty()) all.problem = one.problem;
    if (!one.serves()) continue;
    scheduler_status status = one.engine->status();
    // An engine's status may be one step old, and still list a job that has ended.
    status.running.resize(std::min<std::size_t>(status.running.size(), one.jobs));
    all.slots += status.slots;
    all.running += static_cast<int>(status.running.size());
    all.engines.push_back({index, one.engine->facts(), std::move(status), card_.name});
  }
  all.waiting = jobs_ - all.running;
  return all;
}

void model_pool::with_engines(const std::function<void(int, service&)>& use) {
  const std::lock_guard lock(mutex_);
  for (int index = 0; index < std::ssize(replicas_); ++index)
    if (replicas_[index].serves()) use(index, *replicas_[index].engine);
}

}  // namespace strata::detail::serve
