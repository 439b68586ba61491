#pragma once

#include <functional>
#include <span>

#include "strata/core/counters.hpp"
#include "strata/generate/memory_plan.hpp"

namespace strata::detail {

/// Hears one row of logits.
using logits_sink = std::function<void(std::span<const float>)>;

/// A loaded model and the sequence that it has read, whatever the back end. Callers keep tokens within the
/// vocabulary and positions within the context. A call that throws leaves the sequence empty.
class model_runner {
 public:
  virtual ~model_runner() = default;

  virtual const model_description& model() const = 0;
  virtual const memory_plan& plan() const = 0;
  virtual engine_counters& counters() = 0;

  /// The tokens read and committed.
  virtual std::span<const token_id> history() const = 0;
  /// Forgets all but the first `length` tokens or, if the model's state cannot go back there, all of them.
  virtual void rewind(int length) = 0;

  /// Appends a prompt. Its last row becomes result 0; `every_row`, if not empty, hears all of them.
  virtual void read(std::span<const token_id> tokens, const logits_sink& every_row) = 0;

  /// Runs a window, whose rows become the results. None of it stays until `commit` says how many rows do.
  virtual void verify(std::span<const token_id> tokens) = 0;
  virtual void commit(int rows) = 0;

  /// Has the draft layer guess the token after `next`, as result 0. The first call after `read` or `commit`
  /// takes the token that truly follows; each further call takes the last guess. The result has one best
  /// token, and its logits are by token id only among the draft layer's common tokens.
  virtual void draft(token_id next) = 0;

  /// A result. The logits stay valid until the next call.
  virtual const best_logits& best(int row) const = 0;
  virtual std::span<const float> logits(int row) = 0;

  /// Times the device's operations between these two calls, where the back end can: seconds by name.
  virtual void start_profile() = 0;
  virtual std::vector<std::pair<std::string, double>> finish_profile() = 0;
};

}  // namespace strata::detail
