#pragma once

#include <optional>

#include "gpu/decode/gemv.hpp"

namespace strata::detail::gpu::decode {

/// Kernel fusion for decode: defers some operations so that they can share launches with those that follow.
///
/// In the sequence `project` (router, shared gate and up), `route`, `project` (shared down), `experts`, the
/// shared expert runs in the routed experts' launches. An operation is moved ahead of a projection only if
/// neither touches what the other writes.
///
/// A projection or `combine` whose output is the next hyper-connection's pending residual update also adds it
/// to the residual. Otherwise every thread block of the hyper-connection would have to read both.
///
/// A residual add with post norms shares the launch of the norm that follows it.
///
/// The caller must call `flush` before any other work.
class fuser {
 public:
  void project(const stream& on, const window& rows, const project_op& op);
  /// Launches the deferred work that routing depends on, and quantises the experts' inputs.
  void before_routing(const stream& on, const window& rows, const routed_layer& layer);
  void run_experts(const stream& on, const window& rows, const experts_op& op);
  void combine(const stream& on, const window& rows, const combine_op& op);
  void hyper_connection(const stream& on, const window& rows, hyper_connection_op op);
  void add_residual(const stream& on, const window& rows, const add_residual_op& op);
  void norm(const stream& on, const window& rows, const norm_op& op);

  void flush(const stream& on);
  void forget() { *this = {}; }

 private:
  template <class Operation>
  struct call {
    window rows;
    Operation op;
  };

  /// Launches the deferred operation with `op`'s residual add fused into it. Returns false, and launches
  /// nothing, if that is not possible.
  bool fuse_add_with_held(const stream& on, const window& rows, const hyper_connection_op& op);

  // The deferred work, in launch order. While `held_sum_` or `held_add_` is set, all else is empty.
  gemv_jobs prepared_;
  std::optional<call<project_op>> held_;
  std::optional<call<combine_op>> held_sum_;
  std::optional<call<add_residual_op>> held_add_;
};

}  // namespace strata::detail::gpu::decode
