#pragma once

#include "strata/moe/offload/fetch_list.hpp"

namespace strata::detail {

/// Divides one missed expert between the CPU and the GPU in decode. With large experts a layer has only a
/// miss or two, so giving each to one side whole would leave the other side idle.
///
/// The CPU multiplies the first rows of the gate and up matrices, while the rest of the expert is copied to
/// the GPU, which finishes it. The copy is incomplete, so it goes to a buffer of its own and not into the
/// cache.
template <backend Backend>
class expert_divider {
 public:
  /// `room` is device memory for one expert, or null if none is to be divided.
  expert_divider(expert_tiers<Backend>& tiers, std::byte* room) : tiers_(tiers), room_(room) {}

  /// False while the last copy is late, since it could yet overwrite the next.
  bool is_ready() { return room_ && tiers_.device.reached(landed_); }

  /// Starts the copy, adds the expert to `fetches`, and runs the CPU's part, which is about `host_share` of
  /// the expert's bytes. `on_sent` is first given the share that is copied. Returns false if the expert
  /// cannot be divided.
  bool run(const host_job& job, const miss& one, std::span<const std::int32_t> selections, double host_share,
           fetch_list<Backend>& fetches, const auto& on_sent) {
    const expert_id id{job.moe_layer, one.expert};
    const expert_shape& shape = tiers_.catalogue[job.moe_layer].shape;
    const int rows = rows_for(shape, host_share);
    const expert_lease lease = tiers_.storage.take(id, job.why);
    if (rows == 0 || !lease.packed) return false;

    const std::size_t skipped = offset_of(shape, rows);
    const double share = static_cast<double>(skipped) / static_cast<double>(shape.packed_bytes());
    tiers_.uploader.send_tail(id, lease, room_, skipped);
    landed_ = tiers_.uploader.flush();
    fetches.add_divided(one.expert, lease, room_, rows, landed_);
    on_sent(1 - share);

    tiers_.batch.add(lease, selections, shape.top_k, [&](int selection) { return selection / shape.top_k; });
    host_experts_op op = tiers_.batch.operation(shape, job.inputs, job.rows, job.outputs);
    op.first_rows = rows;
    const stopwatch watch;
    tiers_.device.run_on_host(op, job.meanwhile);
    const double seconds = watch.seconds();
    tiers_.batch.clear();
    job.planner.observe(job.moe_layer, {&one, 1}, seconds / share);
    job.counts.pcie += one.rows;
    job.counts.pcie_bytes += shape.packed_bytes() - skipped;
    job.counts.cpu_bytes += skipped;
    job.counts.cpu_seconds += seconds;
    return true;
  }

 private:
  /// The rows of the gate and then the up matrix that make up about `share` of an expert.
  static int rows_for(const expert_shape& shape, double share) {
    constexpr int step = 16;
    const double inward =
        share * static_cast<double>(shape.packed_bytes()) / static_cast<double>(shape.down_offset());
    return std::min(static_cast<int>(inward * 2 * shape.inner) / step * step, 2 * shape.inner);
  }

  /// Where such a row starts in a packed expert.
  static std::size_t offset_of(const expert_shape& shape, int row) {
    if (row < shape.inner) return row * bytes_of(shape.gate, shape.width);
    return shape.up_offset() + (row - shape.inner) * bytes_of(shape.up, shape.width);
  }

  expert_tiers<Backend>& tiers_;
  std::byte* room_;
  fence landed_;
};

}  // namespace strata::detail
