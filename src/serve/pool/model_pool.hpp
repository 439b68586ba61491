#pragma once

#include "pool/load_arbiter.hpp"
#include "pool/replicas.hpp"
#include "pool/tracked_job.hpp"
#include "strata/os/wakefulness.hpp"

namespace strata::detail::serve {

enum class model_state { unloaded, loading, ready, unloading, failed, stopping };

std::string_view name_of(model_state state);

struct engine_report {
  int replica = 0;
  engine_facts facts;
  scheduler_status status;
  std::string model;
};

struct pool_report {
  model_state state = model_state::unloaded;
  std::string problem;  ///< Why the model, or one of its replicas, is down.
  int slots = 0, running = 0, waiting = 0;
  std::vector<engine_report> engines;  ///< Only the replicas that are serving.
};

/// How a loaded model uses the machine.
struct residency {
  footprint taken;
  bool busy = false;
  std::chrono::steady_clock::time_point last_use;
};

/// Owns one model's replicas, and routes jobs to them. A supervisor thread loads, unloads and restarts the
/// engines, and jobs are queued while none is ready. Any thread may call it. Refusals are thrown as
/// `http_error`.
class model_pool final : public served_model {
 public:
  /// The referenced objects must outlive the pool.
  model_pool(model_card card, const pool_options& options, engine_loader& loader, load_arbiter& arbiter,
             request_log& log, server_hooks& hooks);
  ~model_pool() override;

  /// Its context is that of the engines that were loaded last, and until then the least that they will have.
  const model_card& card() const override { return *current_card_; }
  bool knows_context() const { return current_card_ != &card_; }
  void submit(job work, request_label label) override;
  bool erase(std::uint64_t label) override;

  /// The pool's current state. It never waits for an engine.
  pool_report report();
  /// Calls `use` with each engine that is serving. `use` runs under the pool's lock, so it must not block or
  /// call the pool.
  void with_engines(const std::function<void(int replica, service& engine)>& use);
  /// Handles timeouts, cancelled jobs in the queue, and engine failures. Call it several times a second.
  void tick();

  /// Loads the model, and waits up to `timeout` for it to serve; otherwise throws a 503. If the load fails,
  /// its exception is rethrown.
  void load(duration timeout);
  /// Waits up to `timeout` for running requests to end, or throws a 409. Then unloads the model, and waits
  /// until its memory is free.
  void unload(duration timeout);
  /// Has the model unloaded as soon as it has no jobs, unless another job or load arrives first. It does not
  /// wait.
  void unload_when_idle();
  /// Changes how much VRAM is left to other programs, and reloads the model if it is loaded. If the reload
  /// fails, the old value is restored.
  void set_vram_reserve(std::optional<std::uint64_t> bytes, duration timeout);

  /// Unset unless the model holds memory.
  std::optional<residency> resident();
  /// Unloads the model for another's sake, once its running jobs have ended. Jobs that arrive meanwhile are
  /// queued, and have the model loaded again. The caller must hold the arbiter's turn.
  void give_way();

  /// Refuses all work from now on. It does not wait.
  void begin_stop();
  /// Lets running requests go on for the grace period, fails the rest, and waits for conversations to reach
  /// the disk. Returns false if a load is under way, which only the end of the process can interrupt.
  bool finish_stop();

 private:
  using clock = std::chrono::steady_clock;
  using held_lock = std::unique_lock<std::mutex>;

  struct replica {
    running_engine engine;
    /// Why the replica is down. If it still has an engine, the supervisor is about to close that.
    std::string problem;
    int jobs = 0;
    std::uint64_t last_job = 0;
    clock::time_point retry_at;
    int failures = 0;  ///< Consecutive failures, with no job completed between them.

    bool serves() const { return engine && problem.empty(); }
    /// Counts a failure, and schedules the next load: at once the first time, then with exponential back-off
    /// up to about a minute.
    void back_off();
  };

  struct waiting_job {
    job work;
    std::shared_ptr<tracked_job> tracker;
    clock::time_point since = clock::now();
  };

  // The caller holds the lock for all the private functions but `end_job` and `supervise`. The first group
  // handles jobs, and is in model_pool_jobs.cpp.
  void check_admission(int together);
  std::optional<int> choose_replica(const job& work) const;
  void dispatch(const waiting_job& next, int chosen);
  std::exception_ptr end_job(std::optional<int> at, outcome end);
  void count_jobs(int change);
  /// Dispatches each waiting job to a replica or, if none is serving, fails it with `problem`.
  void clear_queue(held_lock& lock, const std::exception_ptr& problem);
  model_state state() const;

  // The second group handles engines, and is in model_pool_loading.cpp.
  static http_error stopping();
  http_error too_slow() const;
  void supervise();
  bool reconcile(held_lock& lock);
  void open(held_lock& lock, int due);
  void record_load_failure(held_lock& lock, std::span<replica> unopened, const std::exception_ptr& failure);
  void close(held_lock& lock, const std::function<bool(const replica&)>& which);
  void notice_failures();
  void adopt_context();
  bool any_serves() const;
  bool any_open() const;
  void await_idle(held_lock& lock, duration timeout);
  void await_load(held_lock& lock, duration timeout);

  model_card card_;
  /// A card for each context that a load has given. None is ever changed, since other threads may be reading
  /// it.
  std::map<int, model_card> loaded_cards_;
  std::atomic<const model_card*> current_card_ = &card_;
  const pool_options& options_;
  engine_loader& loader_;
  load_arbiter& arbiter_;
  request_log& log_;
  server_hooks& hooks_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<replica> replicas_;
  replica_affinity affinity_;
  std::vector<waiting_job> queue_;  ///< Jobs wait here only while no replica takes them.
  int jobs_ = 0;                    ///< The number of jobs that are queued or running.
  std::uint64_t submitted_ = 0;
  clock::time_point last_use_;
  std::optional<stay_awake> awake_;

  bool wanted_ = false;  ///< Whether the engines should be loaded.
  bool stale_ = false;   ///< Whether the current engines must be closed, even if `wanted_` then reloads them.
  bool unloads_when_idle_ = false;
  bool opening_ = false, stopping_ = false;
  bool giving_way_ = false;  ///< Whether the engines are finishing their jobs, and take no more.
  footprint taken_;
  int closing_ = 0;
  std::uint64_t loads_ = 0;          ///< How many loads have ended, successfully or not.
  std::exception_ptr load_failure_;  ///< The exception from the last load, or null if it succeeded.
  std::optional<std::uint64_t> vram_reserve_;
  std::thread supervisor_;
};

}  // namespace strata::detail::serve
