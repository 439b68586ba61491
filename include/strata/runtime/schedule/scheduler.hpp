#pragma once

// The request scheduler: admission, continuous batching, and interleaving of prefill with decode.

#include <list>

#include "strata/runtime/decode/decode_loop.hpp"
#include "strata/runtime/schedule/prefix_reuse.hpp"

namespace strata::detail {

/// Runs several jobs on one model with continuous batching. Each job is queued, prefilling or decoding.
///
/// A job is admitted only when the batch has a place for it and there is KV memory for its longest possible
/// reply, or for `usual_context` positions if that is less. A reply that outgrows those takes more memory
/// when there is some, and otherwise waits. If all are waiting, one is swapped out to RAM.
///
/// Prefill and decode alternate in time slices, and a short prefill may preempt a long one. Short prompts
/// that are queued together are prefilled as one batch, which copies each expert once for all of them.
class scheduler {
 public:
  explicit scheduler(std::unique_ptr<model_runner> runner);

  model_runner& runner() const { return *runner_; }
  prefix_reuse& conversations() { return reuse_; }

  void add(std::unique_ptr<task> work) { queued_.push_back(std::move(work)); }
  bool busy() const { return !queued_.empty() || !running_.empty(); }

  /// Does about one decode step or one layer of prefill. A failure is reported to the jobs that it affects,
  /// not thrown.
  void step();
  /// Finishes all running decode steps, then calls `work` while the stages are idle. If either throws, the
  /// scheduler recovers.
  void when_idle(const std::function<void()>& work);
  void cancel_all();
  /// Frees the device's sequences that no job is using. Snapshots in the prefix cache stay.
  void forget();
  /// Drops the conversations with this label, except for their files on disk, and marks unfinished jobs with
  /// the label so that they are not stored. Returns false if there are none. Call it through `when_idle`.
  bool erase(std::uint64_t label);

  scheduler_status status() const;

  /// The time slices of prefill and of decode, when both have work.
  struct {
    double prompt_seconds = 0.3, decode_seconds = 0.1;
  } turns;
  /// How long a cancelled prefill is kept for a retry while other jobs are decoding and could use its memory.
  double retry_wait_seconds = 5;
  int usual_context;  ///< At first the memory plan's.

 private:
  using tasks = std::list<std::unique_ptr<task>>;

  // Defined in admission.cpp.
  int pages_for(const task& work) const;
  std::vector<int> reserved_pages() const;
  bool has_slot_for(const task& work, std::span<task* const> beside = {}) const;
  task* active_prefill() const;
  bool may_preempt(task& work, const task& longer);
  bool resume_paused(task& work, reuse_report& reuse);
  bool begin_beside_paused(task& work, reuse_report& reuse);
  bool begin_prefill(task& work, reuse_report& reuse);
  std::unique_ptr<sequence> open_sequence(const task& work, reuse_report& reuse);
  std::unique_ptr<prefill_pipeline> open_prefill(const std::vector<prefill_prompt>& prompts,
                                                 const prefill_outputs& outputs = {},
                                                 const picture_feeder& pictures = {});
  void report_start(task& work, reuse_report reuse);
  bool start(task& work);
  std::vector<task*> next_batch();
  bool start_batch(std::span<task* const> batch);
  void admit();
  bool may_grow(task& work);
  void swap_out();
  bool swap_in(task& work);

  std::vector<task*> sharers_of(const task& work) const;
  void advance_prefill(task& work);
  void finish_text(task& work);
  void begin_decoding(std::span<task* const> batch);
  void run_turn();

  void retire(std::unique_ptr<task> work);
  bool may_retire(const task& work) const;
  void retire_ended();
  void drop_paused();
  void recover();

  std::unique_ptr<model_runner> runner_;
  work_totals totals_;
  prefix_reuse reuse_{*runner_};
  decode_loop decoder_{*runner_, totals_};
  tasks queued_, running_;
  /// The task whose prefix is being restored or whose prefill is advancing. A failure now fails this task.
  task* current_ = nullptr;

  /// A prefill whose client cancelled or timed out. It is kept so that a retry of the same prompt can
  /// continue it.
  std::unique_ptr<task> paused_;
  stopwatch turn_;
  bool prefill_turn_ = true;
  bool failed_last_ = false;
  std::string failure_;
};

}  // namespace strata::detail
