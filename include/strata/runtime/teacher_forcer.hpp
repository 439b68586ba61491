#pragma once

#include "strata/runtime/prefill/prefill_pipeline.hpp"
#include "strata/runtime/schedule/scheduler.hpp"

namespace strata::detail {

/// Drives one fresh sequence by hand, for teacher forcing. The scheduler must have no job meanwhile. After a
/// failure the engine is usable, but this is not.
class teacher_forcer {
 public:
  explicit teacher_forcer(scheduler& idle);

  /// Appends a prompt. Its last row becomes result 0; `every_row`, if not empty, hears all of them.
  void prefill(std::span<const token_id> tokens, const logits_sink& on_logits = {});
  /// Runs a window, whose rows become the results, and keeps the first `kept` of them.
  void verify(std::span<const token_id> tokens, int kept);
  /// Makes the draft layer's guess at the token after `next` result 0. The first call after `read` or
  /// `verify` takes the token that truly follows; each further call takes the last guess.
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
