// The half of `model_pool` that loads, unloads and restarts the engines.

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "pool/model_pool.hpp"
#include "strata/core/option_name.hpp"

namespace strata::detail::serve {

model_pool::model_pool(model_card card, const pool_options& options, engine_loader& loader,
                       load_arbiter& arbiter, request_log& log, server_hooks& hooks)
    : card_(std::move(card)),
      options_(options),
      loader_(loader),
      arbiter_(arbiter),
      log_(log),
      hooks_(hooks),
      replicas_(options.replicas),
      vram_reserve_(options.vram_reserve),
      supervisor_([this] { supervise(); }) {}

model_pool::~model_pool() {
  finish_stop();
  supervisor_.join();
}

http_error model_pool::stopping() { return {503, "the server is stopping; try again when it is back"}; }

http_error model_pool::too_slow() const {
  return {503, fmt::format("the model has not loaded in {:g} s; try again later, or raise {}",
                           std::chrono::duration<double>(options_.start_timeout).count(),
                           option_name("start_timeout"))};
}

bool model_pool::any_serves() const {
  return wanted_ && !stale_ && std::ranges::any_of(replicas_, &replica::serves);
}

bool model_pool::any_open() const {
  return std::ranges::any_of(replicas_, [](const replica& one) { return one.engine != nullptr; });
}

void model_pool::supervise() {
  held_lock lock(mutex_);
  while (!stopping_) {
    if (reconcile(lock))
      changed_.notify_all();
    else
      changed_.wait_for(lock, std::chrono::seconds(1));
  }
}

bool model_pool::reconcile(held_lock& lock) {
  const auto unwanted = [this](const replica& one) {
    return one.engine && (!wanted_ || stale_ || !one.problem.empty());
  };
  if (std::ranges::any_of(replicas_, unwanted)) {
    close(lock, unwanted);
    if (!wanted_) log_.print("Unloaded " + (log_.names_models ? card_.name : "the model"));
    return true;
  }
  if (std::exchange(stale_, false)) return true;
  if (!wanted_) return false;
  // If jobs are waiting because no replica serves, load at once and ignore the back-off.
  const auto due = std::ranges::find_if(replicas_, [this](const replica& one) {
    return !one.engine && (!queue_.empty() || clock::now() >= one.retry_at);
  });
  if (due == replicas_.end()) return false;
  open(lock, static_cast<int>(due - replicas_.begin()));
  return true;
}

void model_pool::open(held_lock& lock, int due) {
  opening_ = true;
  lock.unlock();
  // The turn lasts until the queued jobs have been dispatched, so each load serves those that asked for it.
  load_arbiter::turn turn(arbiter_);
  lock.lock();
  const bool one = any_open();  // Whether only the replica `due` is missing.
  const auto called_off = [this] {
    opening_ = wanted_ && !stopping_ && !arbiter_.is_stopping();
    return !opening_;
  };
  if (called_off()) return;
  lock.unlock();
  const neighbours others = one ? neighbours{} : turn.make_room(*this, loader_);
  lock.lock();
  if (called_off()) return;

  const std::optional<std::uint64_t> reserve = vram_reserve_;
  std::vector<running_engine> engines;
  std::exception_ptr failure;
  lock.unlock();
  try {
    if (log_.names_models) log_.print("Loading " + card_.name);
    if (one)
      engines.push_back(loader_.open_again(due, reserve));
    else
      engines = loader_.open_all(reserve, others);
  } catch (const std::exception&) {
    failure = std::current_exception();
  }
  lock.lock();
  opening_ = false;
  taken_ = loader_.taken();
  ++loads_;
  load_failure_ = failure;
  last_use_ = clock::now();

  const std::span opened = one ? std::span(replicas_).subspan(due, 1) : std::span(replicas_);
  for (std::size_t i = 0; i < engines.size(); ++i) {
    opened[i].engine = std::move(engines[i]);
    opened[i].problem.clear();
  }
  if (failure) return record_load_failure(lock, opened, failure);
  adopt_context();
  if (any_serves()) clear_queue(lock, nullptr);
}

void model_pool::adopt_context() {
  int context = INT32_MAX;
  for (const replica& one : replicas_)
    if (one.engine) context = std::min(context, one.engine->facts().context);
  const auto [place, is_new] = loaded_cards_.try_emplace(context, card_);
  if (is_new) place->second.context = context;
  current_card_ = &place->second;
}

void model_pool::record_load_failure(held_lock& lock, std::span<replica> unopened,
                                     const std::exception_ptr& failure) {
  const std::string problem = fmt::format("cannot load the model: {}", http_error::from(failure).what());
  // An engine that failed while serving is retried indefinitely. Any other failed load is not retried until
  // something asks for the model again.
  const bool recovering = std::ranges::any_of(unopened, [](const replica& one) { return one.failures > 0; });
  wanted_ = wanted_ && recovering;
  for (replica& one : unopened) {
    one.problem = problem;
    if (recovering) one.back_off();
  }
  if (recovering) log_.print(problem);
  clear_queue(lock, std::make_exception_ptr(http_error(503, problem)));
}

void model_pool::close(held_lock& lock, const std::function<bool(const replica&)>& which) {
  std::vector<running_engine> leaving;
  for (replica& one : replicas_)
    if (which(one)) leaving.push_back(std::move(one.engine));
  ++closing_;
  lock.unlock();
  leaving.clear();
  lock.lock();
  --closing_;
  changed_.notify_all();
}

void model_pool::notice_failures() {
  for (int index = 0; index < std::ssize(replicas_); ++index) {
    replica& one = replicas_[index];
    if (!one.serves()) continue;
    const std::string failure = one.engine->status().failure + hooks_.injected_failure(index);
    if (failure.empty()) continue;
    one.problem = fmt::format("the engine failed ({}); it is being restarted, so try again", failure);
    one.back_off();
    log_.print(fmt::format("Restarting replica {}: {}", index, failure));
    changed_.notify_all();
  }
}

void model_pool::replica::back_off() {
  constexpr int most_doublings = 6;
  retry_at = clock::now() + std::chrono::seconds((1 << std::min(failures++, most_doublings)) - 1);
}

void model_pool::load(duration timeout) {
  held_lock lock(mutex_);
  await_load(lock, timeout);
}

void model_pool::await_load(held_lock& lock, duration timeout) {
  wanted_ = true;
  unloads_when_idle_ = false;
  last_use_ = clock::now();
  for (replica& one : replicas_) one.retry_at = {};
  changed_.notify_all();
  const std::uint64_t loads_before = loads_;
  const auto failed = [&] { return loads_ > loads_before && load_failure_; };
  changed_.wait_for(lock, timeout, [&] { return stopping_ || !wanted_ || any_serves() || failed(); });
  if (stopping_) throw stopping();
  if (any_serves()) return;
  if (failed()) std::rethrow_exception(load_failure_);
  throw wanted_ ? too_slow() : http_error(409, "the model was unloaded meanwhile; ask again", "model_busy");
}

void model_pool::unload(duration timeout) {
  held_lock lock(mutex_);
  await_idle(lock, timeout);
  wanted_ = false;
  stale_ = true;
  changed_.notify_all();
  changed_.wait(lock, [this] { return stopping_ || !stale_; });
  if (stopping_) throw stopping();
  if (wanted_) return;
  for (replica& one : replicas_) {
    one.problem.clear();
    one.failures = 0;
  }
}

std::optional<residency> model_pool::resident() {
  const std::lock_guard lock(mutex_);
  if (!any_open() && closing_ == 0) return std::nullopt;
  return residency{taken_, jobs_ > 0, last_use_};
}

void model_pool::give_way() {
  held_lock lock(mutex_);
  giving_way_ = true;
  const auto is_idle = [](const replica& one) { return one.jobs == 0; };
  changed_.wait(lock, [&] { return stopping_ || std::ranges::all_of(replicas_, is_idle); });
  giving_way_ = false;
  if (stopping_) return;
  wanted_ = !queue_.empty();
  if (any_open()) log_.print(fmt::format("Unloading {} to make room", card_.name));
  close(lock, [](const replica& /*any*/) { return true; });
  changed_.wait(lock, [this] { return closing_ == 0; });
}

void model_pool::await_idle(held_lock& lock, duration timeout) {
  const auto idle = [this] { return jobs_ == 0 && !opening_; };
  changed_.wait_for(lock, timeout, [&] { return stopping_ || idle(); });
  if (stopping_) throw stopping();
  if (!idle())
    throw http_error(409, "the model is loading, or has requests; try again, or add ?wait=SECONDS",
                     "model_busy");
}

void model_pool::set_vram_reserve(std::optional<std::uint64_t> bytes, duration timeout) {
  held_lock lock(mutex_);
  await_idle(lock, timeout);
  const std::optional<std::uint64_t> before = std::exchange(vram_reserve_, bytes);
  if (!wanted_ || bytes == before) return;
  stale_ = true;
  try {
    await_load(lock, options_.start_timeout);
  } catch (const std::exception&) {
    if (load_failure_ && !opening_) {
      vram_reserve_ = before;
      wanted_ = true;
      changed_.notify_all();
    }
    throw;
  }
}

void model_pool::begin_stop() {
  const std::lock_guard lock(mutex_);
  stopping_ = true;
  changed_.notify_all();
}

bool model_pool::finish_stop() {
  begin_stop();
  held_lock lock(mutex_);
  changed_.wait_for(lock, options_.shutdown_grace, [this] { return jobs_ == std::ssize(queue_); });
  wanted_ = false;
  clear_queue(lock, std::make_exception_ptr(stopping()));
  close(lock, [](const replica& /*any*/) { return true; });
  changed_.wait(lock, [this] { return closing_ == 0; });
  return !opening_;
}

}  // namespace strata::detail::serve
