// Host-side planning of a quantised GEMV launch: the size and number of its thread blocks, their shared
// memory, and the cost of each job's tiles. gemv_plan.hpp describes the kernel.

#include <algorithm>
#include <span>

#include "gpu/decode/gemv_plan.hpp"
#include "strata/quant/arithmetic.hpp"
#include "strata/quant/traits.hpp"

namespace strata::detail::gpu::decode {
namespace {

/// The shared memory that the driver reserves for each thread block, on top of what the launch asks for.
constexpr int reserved_bytes = 1024;

/// A block takes about as long to start on a matrix as to multiply this many stages.
constexpr int start_stages = 3;

int group_bytes_of(const gemv& job) { return static_cast<int>(bytes_of(job.weights.format, group_weights)); }

int codebook_bytes(const gemv& job) {
  return with_format(job.weights.format,
                     [](auto trait) { return trait.codebook_size * int{sizeof(*trait.codebook())}; });
}

/// An estimate of a stage's time: its bytes, plus an amount for unpacking them.
int stage_cost(const gemv& job) {
  const int unpacking = job.weights.format == weight_format::q2_0 ? 130 : codebook_bytes(job) > 0 ? 350 : 220;
  return group_bytes_of(job) + unpacking;
}

/// Splits a weight row evenly into stages of at most `most_groups` groups, and sets a stage's layout.
void shape_stage(planned_gemv& job, int most_groups) {
  const int stages = ceil_div(job.groups, most_groups);
  job.stage_groups = ceil_div(job.groups, stages);
  const int bytes = job.stage_groups * group_bytes_of(job);
  const bool misaligned = job.row_bytes % 16 != 0 || (stages > 1 && bytes % 16 != 0);
  const auto units = [&](int length) { return ceil_div(length + (misaligned ? 15 : 0), 16); };
  // An odd pitch, in units of 16 bytes, avoids bank conflicts.
  job.pitch = (units(std::min(bytes, job.row_bytes)) | 1) * 16;
  // A short last group is read as if it were whole.
  job.stage_bytes = (tile_rows - 1) * job.pitch + units(bytes) * 16;
  job.start_tiles = ceil_div(start_stages, stages);
  job.tile_cost = static_cast<float>(stages * stage_cost(job));
}

planned_gemv described(const gemv& wanted) {
  planned_gemv job{wanted};
  job.tiles = ceil_div(job.weights.rows, tile_rows);
  job.row_bytes = static_cast<int>(job.weights.row_bytes());
  job.groups = ceil_div(job.weights.columns, group_weights);
  return job;
}

class launch_planner {
 public:
  launch_planner(const stream& on, std::span<const gemv> gemvs) : on_(on) {
    for (const gemv& each : gemvs) {
      plan_.gemvs[plan_.count++] = described(each);
      if (each.experts.list) plan_.experts = each.experts.list;
    }
    batch_ = !plan_.experts && gemvs[0].out_rows > narrow_batch ? wide_batch : narrow_batch;
  }

  void launch(list_state list) {
    // Where shared memory is scarce, shorten the stages until two thread blocks fit on a multiprocessor.
    int most_groups = most_block_warps(batch_);
    while (shape_stages(most_groups) > multiprocessor_bytes() / 2 && most_groups > 1) --most_groups;
    const int by_memory = multiprocessor_bytes() / shape_stages(most_groups);
    int resident = std::clamp(by_memory, 1, 2 * most_block_warps(batch_) / warps_);
    const dim3 grid = deal_tiles(resident * on_.multiprocessors);
    resident = std::min(resident, ceil_div(static_cast<int>(grid.x * grid.y), on_.multiprocessors));
    const int bytes = double_stages(multiprocessor_bytes() / resident - reserved_bytes);
    plan_.list = list;
    (batch_ == wide_batch ? launch_gemvs<wide_batch> : launch_gemvs<narrow_batch>)(on_, grid, warps_, bytes,
                                                                                   plan_);
  }

 private:
  int multiprocessor_bytes() const { return static_cast<int>(on_.max_shared_bytes) + reserved_bytes; }
  std::span<planned_gemv> jobs() { return {plan_.gemvs, static_cast<std::size_t>(plan_.count)}; }

  /// Sets the stage layouts and the number of warps. Returns a thread block's shared memory in bytes, with a
  /// single buffer for the stages.
  int shape_stages(int most_groups) {
    // Each of a tile's outputs needs a thread to add it up.
    warps_ = batch_ * tile_rows / warp_size;
    for (planned_gemv& job : jobs()) {
      shape_stage(job, most_groups);
      warps_ = std::max(warps_, job.stage_groups);
    }
    plan_.codebook_at = inputs_at(batch_, warps_);
    int bytes = 0;
    for (planned_gemv& job : jobs()) {
      job.stage_at = plan_.codebook_at + codebook_bytes(job);
      bytes = std::max(bytes, job.stage_at + job.stage_bytes);
    }
    return bytes + reserved_bytes;
  }

  /// Gives each job a second buffer for its stages, which saves a barrier, if that fits in `room` bytes.
  /// Returns the shared memory to request, in bytes.
  int double_stages(int room) {
    int bytes = 0;
    for (planned_gemv& job : jobs()) {
      if (job.stage_at + 2 * job.stage_bytes <= room) job.second_stage = job.stage_bytes;
      bytes = std::max(bytes, job.stage_at + job.second_stage + job.stage_bytes);
    }
    return bytes;
  }

  /// Adds up the costs, and returns a grid of at most `slots` blocks. Without experts, each batch has a row
  /// of the grid, so that the batches read the same weights at the same time, and all but one find them in
  /// L2.
  dim3 deal_tiles(int slots) {
    const int rows = plan_.experts ? 1 : ceil_div(plan_.gemvs[0].out_rows, batch_);
    int most_tiles = 0;
    for (planned_gemv& job : jobs()) {
      job.batches = plan_.experts ? ceil_div(job.out_rows, batch_) : 1;
      const int period = job.start_tiles + job.tiles;
      if (job.experts.list) {
        plan_.cost_per_expert += static_cast<float>(period) * job.tile_cost;
      } else {
        plan_.dense_cost += static_cast<float>(job.batches * period) * job.tile_cost;
      }
      most_tiles += (job.experts.list ? job.out_rows : job.batches) * period;
    }
    return dim3(std::clamp(slots / rows, 1, most_tiles), rows);
  }

  const stream& on_;
  gemv_plan plan_{};
  int batch_ = 0, warps_ = 0;
};

}  // namespace

void multiply(const stream& on, gemv_jobs& jobs, list_state list) {
  // A block has a warp for each group of the longest rows, and beside much shorter rows most would stand
  // idle.
  const auto warps = [](const gemv& job) {
    return std::min(ceil_div(job.weights.columns, group_weights), most_block_warps(narrow_batch));
  };
  for (auto first = jobs.quantised.begin(); first != jobs.quantised.end();) {
    const auto end = std::find_if(first, jobs.quantised.end(), [&](const gemv& job) {
      return 2 * std::min(warps(job), warps(*first)) <= std::max(warps(job), warps(*first));
    });
    launch_planner(on, {first, end}).launch(list);
    first = end;
  }
  jobs.quantised.clear();
}

}  // namespace strata::detail::gpu::decode
