#pragma once

#include <list>

#include "strata/runtime/decode/decode_loop.hpp"
#include "strata/runtime/schedule/prefix_reuse.hpp"

namespace strata::detail {

/// Runs jobs on a model, several at once. Every job is queued, reading its prompt or decoding.
///
/// A job starts when there is a slot for it, and memory for its longest reply, so nothing that has started
/// runs out. Prompts and decoding take turns by the clock, and a short prompt may overtake a long one.
class scheduler {
 public:
  explicit scheduler(std::unique_ptr<model_runner> runner);

  model_runner& runner() const { return *runner_; }
  prefix_reuse& conversations() { return reuse_; }

  void add(std::unique_ptr<task> work) { queued_.push_back(std::move(work)); }
  bool busy() const { return !queued_.empty() || !running_.empty(); }

  /// Does about one step's or one layer's work. What fails is reported to the jobs that it concerns.
  void step();
  /// Lands all steps, so that the stages are free for `work`. If that fails, the scheduler recovers.
  void at_rest(const std::function<void()>& work);
  void cancel_all();
  /// Drops the sequences that no job is using, but not the store's copies.
  void forget();
  /// Drops the conversations with this label, but for their files, and keeps none that a job is still
  /// writing. False if there are none. Call it `at_rest`.
  bool erase(std::uint64_t label);

  scheduler_status status() const;

  /// How long each side may keep the other waiting.
  struct {
    double prompt_seconds = 0.3, decode_seconds = 0.1;
  } turns;
  /// How long a prompt whose client has left waits for a retry, while others could use its memory.
  double retry_wait_seconds = 5;

 private:
  using tasks = std::list<std::unique_ptr<task>>;

  int pages_for(const task& work) const;
  bool has_slot_for(const task& work) const;
  task* active_prefill() const;
  bool may_preempt(task& work, const task& longer);
  bool resume_paused(task& work, reuse_report& reuse);
  bool begin_beside_paused(task& work, reuse_report& reuse);
  bool begin_prefill(task& work, reuse_report& reuse);
  bool start(task& work);
  void admit();

  void advance_prefill(task& work);
  void begin_decoding(task& work);
  void run_turn();

  void retire(std::unique_ptr<task> work);
  void retire_ended();
  void drop_paused();
  void recover();

  std::unique_ptr<model_runner> runner_;
  work_totals totals_;
  prefix_reuse reuse_{*runner_};
  decode_loop decoder_{*runner_, totals_};
  tasks queued_, running_;
  task* current_ = nullptr;  ///< Whose prompt or conversation the stages have in hand.

  /// A prompt whose client left, paused in case it comes back.
  std::unique_ptr<task> paused_;
  stopwatch turn_;
  bool prefill_turn_ = true;
  bool failed_last_ = false;
  std::string failure_;
};

}  // namespace strata::detail
