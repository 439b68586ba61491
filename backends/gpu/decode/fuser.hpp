#pragma once

#include <optional>

#include "gpu/decode/gemv.hpp"

namespace strata::detail::gpu::decode {

/// Holds some of a decode window's operations back, so that they can share launches with those that follow.
///
/// In `project` (router, shared gate and up), `route`, `project` (shared down), `experts`, the shared expert
/// runs beside the routed ones. An operation overtakes a projection only if neither touches what the other
/// writes.
///
/// A projection or a `combine` that makes the next mixer's update pays it too, as all of the mixer's blocks
/// would otherwise read both.
///
/// All other work must call `flush` first.
class fuser {
 public:
  void project(const stream& on, const window& rows, const project_op& op);
  /// Launches what routing reads, and rounds the experts' inputs.
  void before_routing(const stream& on, const window& rows, const routed_layer& layer);
  void run_experts(const stream& on, const window& rows, const experts_op& op);
  void combine(const stream& on, const window& rows, const combine_op& op);
  void mix(const stream& on, const window& rows, hyper_connection_op op);

  void flush(const stream& on);
  void forget() { *this = {}; }

 private:
  template <class Operation>
  struct call {
    window rows;
    Operation op;
  };

  /// Launches what is held so that it pays the update, and says whether it could.
  bool fuse_add_with_held(const stream& on, const window& rows, const hyper_connection_op& op);

  // In this order. A held sum is alone.
  gemv_jobs prepared_;
  std::optional<call<project_op>> held_;
  std::optional<call<combine_op>> held_sum_;
};

}  // namespace strata::detail::gpu::decode
