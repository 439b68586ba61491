#pragma once

// The interfaces through which decode and drafting use a stage, independent of its back end.

#include <optional>
#include <span>

#include "strata/model/vision/picture_keys.hpp"
#include "strata/routing/lossy.hpp"
#include "strata/runtime/stage/handover.hpp"

namespace strata::detail {

/// One sequence's window within a step. `segment` (backend/operations.hpp) documents the fields.
struct window_part {
  int sequence = 0;
  int rows = 0;
  int position = 0;
  int applied = 0;
  bool provisional = false;
  const rope_layout* rope = nullptr;  ///< The sequence's.
};

/// The inputs of one decode step, for all of its sequences.
struct step_request {
  std::vector<window_part> parts;
  int rows = 0;
  /// The embeddings of the step's tokens, then that of the token that may follow the last.
  std::vector<std::byte> embeddings;
  /// Whether a step started early takes that following token, with no drafting in between.
  bool is_followed = false;
  std::vector<std::byte> ngram_rows;
  std::optional<routing::tunable> routing;  ///< Per-request routing. Unset: the engine's.
  handover handed;  ///< Carries the residual stream between the stages of a layer split. Otherwise null.
};

/// Runs decode steps through one stage's layers, whatever the back end.
class stage_decode {
 public:
  virtual ~stage_decode() = default;

  /// Launches a step, which must stay alive until it ends. On the last stage, each of its tokens gets a row
  /// of `stage_logits`.
  virtual void start(step_request& step) = 0;
  /// Serves the expert misses that the device is waiting for, and returns whether the step has ended.
  virtual bool serve() = 0;
};

/// Runs the MTP draft layer for speculative decoding. Only the last stage has that layer.
class stage_draft {
 public:
  virtual ~stage_draft() = default;

  /// Saves the residual of token `row` of the last step, with which the sequence now ends. The next draft
  /// starts from that residual.
  virtual void keep_tail(int sequence, int row) = 0;
  /// Drafts one token for each part of `step`, whose embedding is that of the token before the draft. Each
  /// gets a row of `stage_logits`. The `first` draft continues the sequence, and a later one the previous
  /// draft.
  virtual void draft(step_request& step, bool first) = 0;
};

}  // namespace strata::detail
