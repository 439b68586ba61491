#pragma once

#include "strata/runtime/prefill/prefill_pipeline.hpp"
#include "strata/runtime/schedule/scheduler.hpp"

namespace strata::detail {

/// Called with one token's logits.
using logits_sink = std::function<void(std::span<const float>)>;

/// Runs given tokens through a new sequence without sampling (teacher forcing), for evaluation and tests. The
/// scheduler must have no jobs while this exists. After a failure the engine is usable, but this object is
/// not.
class teacher_forcer {
 public:
  explicit teacher_forcer(scheduler& idle);

  /// Prefills `tokens`. The last token's logits are then in row 0. `on_logits`, if set, is called for every
  /// token. The picture keys among the tokens must be those of `images`, whose positions count from the
  /// sequence's start.
  void prefill(std::span<const token_id> tokens, const logits_sink& on_logits = {},
               std::span<const prompt_image> images = {});
  /// Runs one decode step, which gives a row of logits for each of `tokens`, and commits the first `kept`
  /// tokens.
  void verify(std::span<const token_id> tokens, int kept);
  /// Puts the draft layer's logits for the token after `next` in row 0. In the first call after `prefill` or
  /// `verify`, `next` is the sequence's real next token. In each further call it is the previous draft.
  void draft(token_id next);

  const best_logits& best(int row) const { return runner_.last().output().best(row); }
  std::span<const float> logits(int row) const { return runner_.last().output().logits(row); }

 private:
  void guarded(int more_positions, const std::function<void()>& work);

  model_runner& runner_;
  sequence seq_;
  decode_pipeline pipeline_;
  std::vector<token_id> drafts_;
};

}  // namespace strata::detail
