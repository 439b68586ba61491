#include "gpu/decode/fuser.hpp"

#include <algorithm>
#include <utility>

namespace strata::detail::gpu::decode {
namespace {

/// The address range of a matrix of four-byte values, for overlap tests. It is empty if `start` is null.
struct extent {
  std::uintptr_t begin, end;

  extent(const void* start, int rows, int width)
      : begin(reinterpret_cast<std::uintptr_t>(start)),
        end(start ? begin + sizeof(float) * rows * width : 0) {}

  bool meets(const extent& other) const { return begin < other.end && other.begin < end; }
};

extent output_of(const gemv& job) { return {job.out, job.out_rows, job.weights.rows}; }

bool is_written(const extent& part, const window& rows, const routed_layer& layer) {
  const expert_shape& shape = layer.shape;
  return part.meets({layer.selections, rows.rows, shape.top_k}) ||
         part.meets({layer.weights, rows.rows, shape.top_k}) ||
         part.meets({layer.outputs, rows.rows * shape.top_k, shape.width});
}

bool is_input(const extent& part, const window& rows, const routed_layer& layer) {
  return part.meets({layer.input, rows.rows, layer.shape.width});
}

/// Whether there is no data hazard between the jobs and the MoE layer, so that its routing and experts may
/// run before the jobs' quantised GEMVs, or in the same launch as any of the jobs.
bool independent(const gemv_jobs& jobs, const window& rows, const routed_layer& layer) {
  const auto is_touched = [&](const gemv& job) {
    const extent out = output_of(job);
    return is_written(out, rows, layer) || is_input(out, rows, layer) ||
           out.meets({layer.logits, 1 + layer.predictions, logits_stride(layer.shape, rows.rows)});
  };
  const auto writes_input = [&](const gemv& job) { return is_input(output_of(job), rows, layer); };
  const auto reads_result = [&](const rounding& job) {
    return is_written({job.input, job.rows, job.columns}, rows, layer) ||
           is_written({job.gate, job.rows, job.columns}, rows, layer);
  };
  return std::none_of(jobs.quantised.begin(), jobs.quantised.end(), is_touched) &&
         std::none_of(jobs.floats.begin(), jobs.floats.end(), writes_input) &&
         std::none_of(jobs.roundings.begin(), jobs.roundings.end(), reads_result);
}

}  // namespace

void fuser::project(const stream& on, const window& rows, const project_op& op) {
  if (held_ || held_sum_ || held_add_) flush(on);
  held_ = {rows, op};
}

void fuser::before_routing(const stream& on, const window& rows, const routed_layer& layer) {
  multiply(on, prepared_);
  if (held_ && !held_->op.gate) {
    gemv_jobs jobs = jobs_of(held_->rows, held_->op);
    if (independent(jobs, rows, layer)) {
      prepared_ = std::move(jobs);
      held_.reset();
    }
  }
  if (held_ || held_sum_ || held_add_) flush(on);
  round_for_experts(rows, layer, prepared_);
  prepare(on, prepared_);
}

void fuser::run_experts(const stream& on, const window& rows, const experts_op& op) {
  gemv_jobs outward = held_ ? jobs_of(held_->rows, held_->op) : gemv_jobs{};
  if (held_sum_ || held_add_ || !outward.floats.empty() || !independent(outward, rows, op.layer) ||
      !independent(prepared_, rows, op.layer)) {
    flush(on);
    outward = {};
  }
  held_.reset();
  decode::run_experts(on, rows, op, std::exchange(prepared_, {}), std::move(outward));
}

void fuser::combine(const stream& on, const window& rows, const combine_op& op) {
  flush(on);
  held_sum_ = {rows, op};
}

void fuser::hyper_connection(const stream& on, const window& rows, hyper_connection_op op) {
  const bool added = !op.update.values || fuse_add_with_held(on, rows, op);
  flush(on);
  if (!added) run(on, rows, add_residual_op{op.shape, op.residual, op.update});
  op.update = {};
  hyper_connection_decode(on, rows, op);
}

void fuser::add_residual(const stream& on, const window& rows, const add_residual_op& op) {
  flush(on);
  if (rows.kind == pass::prefill || !op.update.values || !op.post.gain) return run(on, rows, op);
  held_add_ = {rows, op};
}

void fuser::norm(const stream& on, const window& rows, const norm_op& op) {
  if (held_add_ && held_add_->op.residual == op.residual && held_add_->rows.rows == rows.rows &&
      held_add_->op.shape.width == op.shape.width) {
    add_and_norm(on, rows, held_add_->op, op);
    return held_add_.reset();
  }
  flush(on);
  run(on, rows, op);
}

bool fuser::fuse_add_with_held(const stream& on, const window& rows, const hyper_connection_op& op) {
  const fused_add residual_add{op.residual, op.update.weights, op.update.scale, op.shape.count};
  const auto makes_update = [&](const float* out, int count, int width) {
    return out == op.update.values && count == rows.rows && width == op.shape.width;
  };
  if (residual_add.streams > fused_add::most_streams) return false;
  if (held_sum_ && makes_update(held_sum_->op.out, held_sum_->rows.rows, held_sum_->op.layer.shape.width)) {
    gpu::combine(on, held_sum_->rows, held_sum_->op, residual_add);
    held_sum_.reset();
    return true;
  }
  if (!held_ || held_->op.count != 1) return false;
  gemv_jobs jobs = jobs_of(held_->rows, held_->op);
  if (jobs.quantised.empty()) return false;
  gemv& only = jobs.quantised.front();
  if (!makes_update(only.out, only.out_rows, only.weights.rows)) return false;
  only.residual_add = residual_add;
  held_.reset();
  multiply(on, prepared_);
  prepare(on, jobs);
  multiply(on, jobs);
  return true;
}

void fuser::flush(const stream& on) {
  multiply(on, prepared_);
  if (const auto last = std::exchange(held_, std::nullopt)) project_decode(on, last->rows, last->op);
  if (const auto last = std::exchange(held_sum_, std::nullopt)) gpu::combine(on, last->rows, last->op);
  if (const auto last = std::exchange(held_add_, std::nullopt)) run(on, last->rows, last->op);
}

}  // namespace strata::detail::gpu::decode
