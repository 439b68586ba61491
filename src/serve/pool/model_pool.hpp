#pragma once

#include "pool/engine_loader.hpp"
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
};

struct pool_report {
  model_state state = model_state::unloaded;
  std::string problem;  ///< Why the model, or one of its replicas, is down.
  int slots = 0, running = 0, waiting = 0;
  std::vector<engine_report> engines;  ///< Those that serve.
};

/// The model's life: it loads, unloads and restarts the engines on a thread of its own, and queues jobs
/// meanwhile. Any thread may call it. Refusals are thrown as `http_error`.
class model_pool final : public served_model {
 public:
  /// The references must outlive it.
  model_pool(model_card card, const pool_options& options, engine_loader& loader, request_log& log,
             server_hooks& hooks);
  ~model_pool() override;

  const model_card& card() const override { return card_; }
  void submit(job work, request_label label) override;
  bool erase(std::uint64_t label) override;

  /// Never waits for an engine.
  pool_report report();
  /// Calls `use` with each engine that serves. It must not wait, or call the host.
  void with_engines(const std::function<void(int replica, service& engine)>& use);
  /// Call it several times a second, for timeouts and for failures to be noticed.
  void tick();

  /// Waits so long for the model to serve, or throws 503. Throws what the load threw.
  void load(duration timeout);
  /// Waits so long for requests to end, or throws 409, and then until the memory is free.
  void unload(duration timeout);
  /// Loads again to the new size, if loaded. If that fails, the old size is back.
  void set_vram_reserve(std::optional<std::uint64_t> bytes, duration timeout);

  /// Refuses all work from now on. It does not wait.
  void begin_stop();
  /// Gives requests their grace, fails the rest, and waits for conversations to reach the disk. False if a
  /// load is under way, which nothing but the end of the process can interrupt.
  bool finish_stop();

 private:
  using clock = std::chrono::steady_clock;
  using held_lock = std::unique_lock<std::mutex>;

  struct replica {
    running_engine engine;
    std::string problem;  ///< With an engine, it is about to be closed.
    int jobs = 0;
    std::uint64_t last_job = 0;
    clock::time_point retry_at;
    int failures = 0;  ///< In a row, with no job done between.

    bool serves() const { return engine && problem.empty(); }
    /// Counts a failure, and sets the next try: at once, and then up to a minute later.
    void back_off();
  };

  struct waiting_job {
    job work;
    std::shared_ptr<tracked_job> tracker;
    clock::time_point since = clock::now();
  };

  // These need the lock, `end_job` and `supervise` aside. First those for jobs, in model_host.cpp.
  void check_admission(int together);
  std::optional<int> choose_replica(const job& work) const;
  void dispatch(const waiting_job& next, int chosen);
  std::exception_ptr end_job(std::optional<int> at, outcome end);
  void count_jobs(int change);
  /// Hands each waiting job to a replica or, if none serves, fails it with `problem`.
  void clear_queue(held_lock& lock, const std::exception_ptr& problem);
  model_state state() const;

  // And those for engines, in model_life.cpp.
  static http_error stopping();
  http_error too_slow() const;
  void supervise();
  bool reconcile(held_lock& lock);
  void open(held_lock& lock, std::optional<int> one);
  void record_load_failure(held_lock& lock, std::span<replica> unopened, const std::exception_ptr& failure);
  void close(held_lock& lock, const std::function<bool(const replica&)>& which);
  void notice_failures();
  bool any_serves() const;
  bool any_open() const;
  void await_idle(held_lock& lock, duration timeout);
  void await_load(held_lock& lock, duration timeout);

  model_card card_;
  const pool_options& options_;
  engine_loader& loader_;
  request_log& log_;
  server_hooks& hooks_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<replica> replicas_;
  replica_affinity affinity_;
  std::vector<waiting_job> queue_;  ///< While no replica serves.
  int jobs_ = 0;                    ///< Queued or running.
  std::uint64_t last_id_ = 0;
  clock::time_point last_use_;
  std::optional<stay_awake> awake_;

  bool wanted_ = false;  ///< Whether the engines should be open.
  bool stale_ = false;   ///< They must close first, even if so.
  bool opening_ = false, stopping_ = false;
  int closing_ = 0;
  std::uint64_t loads_ = 0;          ///< That have ended, well or badly.
  std::exception_ptr load_failure_;  ///< Of the last.
  std::optional<std::uint64_t> vram_reserve_;
  std::thread supervisor_;
};

}  // namespace strata::detail::serve
