#pragma once

#include <span>

#include "strata/runtime/stage/buffers.hpp"
#include "strata/runtime/stage/handover.hpp"

namespace strata::detail {

/// A place in a prompt at which the state is copied.
struct checkpoint_site {
  int position = 0;
  int index = 0;  ///< Among the prompt's cuts.
};

/// Rows of a prompt that go through all layers together.
struct prefill_span {
  int sequence = 0;
  std::span<const token_id> tokens;  ///< The whole sequence, to the prompt's end.
  int first = 0, rows = 0;
  int applied = 0;
  std::vector<checkpoint_site> checkpoints;  ///< Ascending, after `first`, and up to the span's end.
};

/// One prompt's borrowed memory on one stage, and the span that is going through it. The stage may do other
/// work between two calls.
class stage_prefill {
 public:
  virtual ~stage_prefill() = default;

  virtual const prefill_layout& layout() const = 0;

  /// Takes what the stage before left, if there is one.
  virtual void begin(prefill_span span, handover from_before) = 0;
  /// Takes one chunk through one layer, and gives the share of the span's work that is done: 1 at the end.
  virtual double advance() = 0;
  /// On the last stage, makes up to `max_window_rows` of the span's rows the results.
  virtual void run_head(int row, int count) = 0;
  /// Ends the span, and gives what the next stage needs, if there is one. The results stay.
  virtual handover end() = 0;
  /// The stage's part of the state at a cut of the span that has ended.
  virtual void save_checkpoint(int index, std::byte* to) = 0;
};

}  // namespace strata::detail
