#pragma once

#include "strata/model/vision/picture_keys.hpp"
#include "strata/runtime/model_runner.hpp"

namespace strata::detail {

/// A sequence of tokens, with its KV pages and recurrent state on every stage. The caller must keep tokens
/// within the vocabulary and positions within the context. No decode step may be running during `load` or
/// `save`.
class sequence {
 public:
  /// Whether a new sequence with room for `positions` tokens can be created now.
  static bool can_open(model_runner& runner, int positions);

  /// The recurrent state is undefined until `restart` or `load` is called.
  explicit sequence(model_runner& runner);
  sequence(const sequence&) = delete;
  sequence& operator=(const sequence&) = delete;
  ~sequence();

  int number() const { return number_; }

  /// Reserves KV pages for at least `positions` tokens. Returns false if there is no room, as when a prefill
  /// has borrowed it.
  bool reserve(int positions);

  void restart();
  /// Truncates the sequence to `to` tokens. This is valid only for a model without recurrent state.
  void rewind(int to);
  /// Restores the first `to` tokens of `saved`. For a model with recurrent state, `saved` must have a
  /// checkpoint at `to`. KV pages that are already on the device are not copied again. There must be room for
  /// all the pages.
  void load(const kv_snapshot& saved, int to);

  /// Returns the bytes of RAM that `save` would allocate, not counting pages that were saved before.
  std::uint64_t unsaved_bytes(bool with_state) const;
  /// Returns the pages and checkpoints in RAM that the sequence holds on to, without its tokens.
  kv_snapshot held_in_ram() const { return {.pages = saved_pages_, .checkpoints = checkpoints}; }
  /// Returns a snapshot of the committed tokens. `with_state` adds a checkpoint of the recurrent state at
  /// their end.
  std::shared_ptr<kv_snapshot> save(bool with_state);

  std::span<const token_id> history() const { return std::span(tokens).first(length); }

  /// The committed tokens, followed by those being prefilled or verified. Pictures are there as picture keys.
  std::vector<token_id> tokens;
  rope_layout rope;  ///< Of `tokens`. Whoever adds a picture to them must renew it.
  int length = 0;    ///< The number of committed tokens.
  int applied = 0;   ///< See `segment`.
  std::map<int, checkpoint> checkpoints;

 private:
  void truncate_to(int to);

  model_runner& runner_;
  int number_;
  int pages_ = 0;
  std::vector<blob> saved_pages_;  ///< RAM copies of the leading full KV pages, which snapshots share.
};

}  // namespace strata::detail
