#pragma once

// Moves a prefill through the stages of a model.

#include "strata/runtime/sequence.hpp"
#include "strata/runtime/vision/picture_feeder.hpp"

namespace strata::detail {

/// Consecutive tokens of a span that have passed the last layer.
struct finished_rows {
  stage_prefill& prefill;  ///< The last stage's.
  int row;                 ///< The first token's index in the span.
  int position;            ///< The first token's index in the sequence.
  int count;
};

/// What is wanted of a prefill, besides the KV cache and the recurrent state.
struct prefill_outputs {
  /// If set, this is offered every token, in order. It takes one or more from the front of those that it is
  /// given, and returns how many.
  std::function<int(const finished_rows&)> read{};
  bool scores = false;      ///< Whether `read` calls `stage_prefill::score`.
  bool last_logits = true;  ///< Whether the last token's logits are needed.
};

/// A sequence whose tokens are to be prefilled, from its committed length on.
struct prefill_prompt {
  sequence* seq;
  std::vector<int> checkpoints{};  ///< The positions at which to save the recurrent state.
};

/// The prefill of one prompt, or of a batch of short ones. On a layer split, the stages work on different
/// spans at the same time. Each call to `advance` does little work, so that the scheduler can interleave
/// decode steps and other prefills. No decode step may be running during a call.
///
/// Each span is committed to the sequence when it leaves the last stage. If the pipeline is destroyed in the
/// middle of a span, the sequence's live recurrent state is invalid: only its checkpoints and committed KV
/// pages are usable.
class prefill_pipeline {
 public:
  /// Starts a prefill. Returns null if another has borrowed the memory, or if there would be no room left for
  /// `spare_pages` more KV pages. If memory is short, a lone prompt loses its earliest checkpoints.
  /// `pictures` must have every picture among its tokens.
  ///
  /// A batch takes neither `outputs` nor pictures, and gets null unless it fits in one span.
  static std::unique_ptr<prefill_pipeline> open(model_runner& runner, std::vector<prefill_prompt> prompts,
                                                int spare_pages, prefill_outputs outputs = {},
                                                picture_feeder pictures = {});

  prefill_pipeline(model_runner& runner, std::vector<prefill_prompt> prompts,
                   std::vector<std::unique_ptr<stage_prefill>> prefills, prefill_outputs outputs,
                   picture_feeder pictures);

  /// Runs one chunk through one layer on each stage, or on the first a step of the vision tower, and calls
  /// `prefill_outputs::read` at most once. Returns true when the prefill is complete, with the logits of
  /// prompt i's last token in row i of the last stage's `output()`.
  bool advance();

  bool is_batch() const { return prompts_.size() > 1; }
  /// Returns a prompt's progress in tokens: those already committed at the start, plus the new ones in
  /// proportion to the work done.
  int progress(const sequence& seq) const;
  int tokens_left() const { return rows_ - rows_done(); }
  const picture_feeder& pictures() const { return pictures_; }

 private:
  /// Each new token is a row, and one prompt's rows follow those of the prompt before it.
  struct prompt_rows : prefill_prompt {
    int first_row, rows;
    int first, applied;  ///< The sequence's `length` and `applied` at the start.
    int first_checkpoint;
  };

  struct stage_progress {
    std::unique_ptr<stage_prefill> prefill;
    int next = 0;  ///< The first row of the span that the stage is working on, or will start next.
    bool busy = false;
    /// The fraction of the current span's work that is done.
    double share = 0;
    handover output;  ///< A finished span's residual stream, until the next stage takes it.
  };

  int rows_done() const { return static_cast<int>(work_done_ / static_cast<double>(stages_.size())); }
  int rows_from(int row) const { return std::min(span_, rows_ - row); }
  prefill_span span_from(int row) const;
  bool try_begin(std::size_t index);
  /// Takes one step through the outputs of the last stage's span. Returns true after the last step.
  bool read_outputs(stage_progress& last);
  void finish(std::size_t index);

  model_runner& runner_;
  std::vector<prompt_rows> prompts_;
  int rows_ = 0, span_;
  prefill_outputs outputs_;
  picture_feeder pictures_;
  int rows_read_ = 0;                                 ///< Of the last stage's span.
  std::vector<std::shared_ptr<page_buffer>> states_;  ///< The recurrent state at each checkpoint.
  std::vector<stage_progress> stages_;
  double work_done_ = 0;  ///< In tokens, summed over the stages.
};

}  // namespace strata::detail
