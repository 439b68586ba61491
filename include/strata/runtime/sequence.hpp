#pragma once

#include "strata/runtime/model_runner.hpp"

namespace strata::detail {

/// A text that the model is reading, with its state and pages on every stage. Callers keep tokens within the
/// vocabulary and positions within the context. No step may be running while it is loaded or saved.
class sequence {
 public:
  /// Whether another, with room for so many positions, can be opened now.
  static bool can_open(model_runner& runner, int positions);

  /// It has no state until it is restarted or loaded.
  explicit sequence(model_runner& runner);
  sequence(const sequence&) = delete;
  sequence& operator=(const sequence&) = delete;
  ~sequence();

  int number() const { return number_; }

  /// Makes room for at least so many positions, unless a prompt has borrowed it.
  bool reserve(int positions);

  void restart();
  /// Goes back, which only a model without state can.
  void rewind(int to);
  /// Becomes the first `to` tokens of `saved`, which has a checkpoint there if the model has state. Pages
  /// that it has already stay. There must be room for them all.
  void load(const kv_snapshot& saved, int to);

  /// The bytes that `save` would take beside what is in RAM already.
  std::uint64_t unsaved_bytes(bool with_state) const;
  /// All that is committed. Only `with_state` does it get a checkpoint at its end.
  std::shared_ptr<kv_snapshot> save(bool with_state);

  std::span<const token_id> history() const { return std::span(tokens).first(length); }

  std::vector<token_id> tokens;  ///< The committed tokens, then those being read or verified.
  int length = 0;                ///< Of the committed ones.
  int applied = 0;               ///< See `segment`.
  std::map<int, checkpoint> checkpoints;

 private:
  void truncate_to(int to);

  model_runner& runner_;
  int number_;
  int pages_ = 0;
  std::vector<blob> saved_pages_;  ///< Copies of its first full pages.
};

}  // namespace strata::detail
