#pragma once

// The interface through which prefill uses a stage, independent of its back end.

#include <span>

#include "strata/model/vision/picture_keys.hpp"
#include "strata/runtime/stage/buffers.hpp"
#include "strata/runtime/stage/handover.hpp"

namespace strata::detail {

/// A position in a prompt at which prefill saves a copy of the recurrent state, so that a later prompt can
/// resume there.
struct checkpoint_site {
  int position = 0;
  int index = 0;  ///< Among all of the prompt's checkpoints.
};

/// Consecutive tokens of one prompt.
struct span_part {
  int sequence = 0;
  std::span<const token_id> tokens;  ///< The whole sequence, up to the prompt's end.
  int first = 0, rows = 0;
  /// See `segment`.
  int applied = 0;
  std::vector<checkpoint_site> checkpoints;  ///< Ascending, after `first`, and up to the part's end.
  const rope_layout* rope = nullptr;         ///< The sequence's.
};

/// Prompt tokens that all go through one layer before any goes through the next. A batched prefill has a part
/// for each of its prompts, and no pictures. Any other span has one part. Rows are counted through the parts.
using prefill_span = std::vector<span_part>;

/// One prefill on one stage: the memory that it has borrowed, and the span in progress. The stage may do
/// other work between any two calls.
class stage_prefill {
 public:
  virtual ~stage_prefill() = default;

  virtual const prefill_layout& layout() const = 0;

  /// Starts a span. `from_before` is the previous stage's output, or null on the first stage.
  virtual void begin(prefill_span span, handover from_before) = 0;
  /// On the first stage, before the span's first `advance`, takes a picture one step through the vision
  /// tower. Returns nothing until the last step, and then an embedding for each of the picture's tokens.
  virtual std::vector<float> encode(const image& picture) = 0;
  /// At the same time, replaces the embeddings of the span's tokens from `row` on by some of a picture's.
  virtual void place(int row, std::span<const float> embeddings) = 0;
  /// Runs one chunk through one layer. Returns the fraction of the span's work that is done, which is 1 at
  /// the end.
  virtual double advance() = 0;
  /// On the last stage, computes the logits of `count` of the span's tokens (at most `max_window_rows`) from
  /// `row` on, into the stage's `output()` from its row `result` on.
  virtual void run_head(int row, int count, int result) = 0;
  /// On the last stage, scores as many of the tokens `next` as there is room for, and at least one. They
  /// follow the span's tokens from `row` on. Returns their logits, and puts the top logits of each position
  /// in `output().best`. Whole rows of logits cannot be read afterwards.
  virtual std::span<const float> score(int row, std::span<const token_id> next) = 0;
  /// On the last stage, returns the hidden states after the final norm of `count` of the span's tokens (at
  /// most a chunk) from `row` on. The model must have a single residual stream.
  virtual std::vector<float> hidden_states(int row, int count) = 0;
  /// Ends the span, and returns the next stage's input, or null on the last stage. The logits stay valid.
  virtual handover end() = 0;
  /// Copies to RAM this stage's part of the recurrent state at a checkpoint of the span that has just ended.
  virtual void save_checkpoint(int index, std::byte* to) = 0;
};

}  // namespace strata::detail
