// Host-side planning of a quantised GEMV launch: divides the thread blocks among the jobs, and sizes their
// shared-memory pipelines. gemv_plan.hpp describes the kernel.

#include <algorithm>
#include <span>

#include "gpu/decode/gemv_plan.hpp"
#include "strata/quant/arithmetic.hpp"
#include "strata/quant/traits.hpp"

namespace strata::detail::gpu::decode {
namespace {

/// The shared memory that the driver reserves for each thread block, on top of what the launch asks for.
constexpr int reserved_bytes = 1024;

/// The most thread blocks per multiprocessor. More would leave no room for the next launch to start early.
constexpr int most_resident = 5;

/// A launch with experts uses enough waves of thread blocks that each block has at most about this many
/// tiles.
constexpr int most_expert_tiles = 24;

/// With more selections than this, the next launch's weights might not stay in L2, so they are not
/// prefetched.
constexpr int most_prefetched_selections = 48;

/// Splits a weight row evenly into pipeline stages of at most `most_groups` groups, and sets a stage's
/// layout.
void shape_stage(planned_gemv& job, int most_groups) {
  job.stage_groups = ceil_div(job.groups, ceil_div(job.groups, most_groups));
  const int bytes = job.stage_groups * job.group_bytes;
  // Keep the matrix's own row pitch, unless that causes bank conflicts among the eight rows that a warp
  // reads.
  if (job.stage_groups == job.groups && job.row_bytes % 32 != 0) {
    job.pitch = job.row_bytes;
    job.stage_bytes =
        // A short last group is read as if it were whole.
        round_up((tile_rows - 1) * job.pitch + bytes, line_bytes);
    return;
  }
  const int units = ceil_div(bytes, 16) + (job.row_bytes % 16 == 0 && bytes % 16 == 0 ? 0 : 2);
  job.pitch = (units | 1) * 16 + job.row_bytes % 16;
  job.stage_bytes = round_up(tile_rows * job.pitch, line_bytes);
}

planned_gemv described(const stream& on, const gemv& wanted) {
  planned_gemv job{wanted};
  job.tiles = ceil_div(job.weights.rows, tile_rows);
  job.row_bytes = static_cast<int>(job.weights.row_bytes());
  job.group_bytes = static_cast<int>(bytes_of(job.weights.format, group_weights));
  job.groups = ceil_div(job.weights.columns, group_weights);
  with_format(job.weights.format,
              [&](auto trait) { job.codebook_bytes = trait.codebook_size * sizeof(*trait.codebook()); });
  // Prefetch only on GPUs that overlap launches, since those also have large L2 caches.
  if (on.overlaps_launches && job.out_rows <= most_prefetched_selections)
    job.next_tile_bytes = static_cast<int>(job.experts.next_bytes) / job.tiles;
  return job;
}

class launch_planner {
 public:
  launch_planner(const stream& on, const std::vector<gemv>& gemvs) : on_(on) {
    bool wide = false;
    for (const gemv& each : gemvs) {
      plan_.gemvs[count_++] = described(on, each);
      wide |= each.out_rows > narrow_batch;
      experts_ |= each.experts.list != nullptr;
    }
    batch_ = wide && !experts_ ? wide_batch : narrow_batch;
  }

  void launch(list_state list) {
    // Where shared memory is scarce, shorten the stages until two thread blocks fit on a multiprocessor.
    int most_groups = std::min(most_multipliers, most_block_warps - most_loaders());
    while (shape_stages(most_groups) > multiprocessor_bytes() / 2 && most_groups > 1) --most_groups;
    const int by_memory = multiprocessor_bytes() / shape_stages(most_groups);
    const int by_registers = resident_warps(batch_) / round_up(plan_.multipliers + plan_.loaders, 4);
    int resident = std::clamp(std::min(by_memory, by_registers), 1, most_resident);
    const int blocks = deal_blocks(resident * on_.multiprocessors);
    resident = std::min(resident, ceil_div(blocks, on_.multiprocessors));
    int bytes = deepen_rings(multiprocessor_bytes() / resident);
    // With overlapped launches, blocks start wherever there is room, and would crowd onto a few
    // multiprocessors. Asking for extra shared memory limits each multiprocessor to `resident` blocks.
    if (on_.overlaps_launches) bytes = std::max(bytes, multiprocessor_bytes() / (resident + 1));
    plan_.list = list;
    plan_.early_stages = experts_ ? most_stages : 2;
    (batch_ == wide_batch ? launch_gemvs<wide_batch> : launch_gemvs<narrow_batch>)(on_, blocks, bytes, plan_);
  }

 private:
  int multiprocessor_bytes() const { return static_cast<int>(on_.max_shared_bytes) + reserved_bytes; }
  std::span<planned_gemv> jobs() { return {plan_.gemvs, static_cast<std::size_t>(count_)}; }

  /// GPUs with at most 64 KiB of shared memory have no asynchronous copies, so they need more loader warps to
  /// saturate memory bandwidth. Some also run warps in pairs, and both warps of a pair must have one role.
  bool lacks_async_copy() const { return on_.max_shared_bytes <= (64 << 10); }
  int most_loaders() const { return lacks_async_copy() ? 4 : 2; }

  /// Sets the stage layouts and the warp counts. Returns a thread block's shared memory in bytes, with the
  /// minimum of two pipeline stages.
  int shape_stages(int most_groups) {
    int bytes = plan_.multipliers = 0;
    for (planned_gemv& job : jobs()) {
      shape_stage(job, most_groups);
      plan_.multipliers = std::max(plan_.multipliers, job.stage_groups);
    }
#ifdef __HIP__
    // Two warps that share a 64-lane wavefront must reach the same barriers, so they must have the same role.
    plan_.multipliers = round_up(plan_.multipliers, 2);
#endif
    plan_.loaders = plan_.multipliers < 4 ? most_loaders() / 2 : most_loaders();
    if (lacks_async_copy()) plan_.multipliers = round_up(plan_.multipliers, 2);
    plan_.set_bytes = plan_.multipliers * batch_ * tile_rows * static_cast<int>(sizeof(float));
    for (const planned_gemv& job : jobs())
      bytes = std::max(bytes, plan_.stages_at(job) + 2 * job.stage_bytes);
    return bytes + reserved_bytes;
  }

  /// Gives each job's pipeline as many stages as it can use and as fit in `room` bytes. Returns the shared
  /// memory to request, in bytes.
  int deepen_rings(int room) {
    int bytes = 0;
    for (planned_gemv& job : jobs()) {
      const int steps =
          ceil_div(job.tiles * batches(job), job.blocks) * ceil_div(job.groups, job.stage_groups);
      const int fitting = (room - reserved_bytes - plan_.stages_at(job)) / job.stage_bytes;
      job.stages = std::clamp(std::min(fitting, steps), 2, most_stages);
      bytes = std::max(bytes, plan_.stages_at(job) + job.stages * job.stage_bytes);
    }
    return bytes;
  }

  /// The number of input batches. For experts it is an upper bound, since only the GPU knows the routing.
  int batches(const planned_gemv& job) const {
    return job.experts.list ? job.out_rows : ceil_div(job.out_rows, batch_);
  }

  /// Gives each thread block `each` tiles, and returns the number of blocks. In a launch with experts, a
  /// dense matrix's blocks get a quarter as many: its format is usually slower, and the experts usually
  /// number fewer than their upper bound.
  int deal_runs(int each) {
    int blocks = 0;
    for (planned_gemv& job : jobs()) {
      const int run = experts_ && !job.experts.list ? ceil_div(each, 4) : each;
      blocks += job.blocks = batches(job) * ceil_div(job.tiles, run);
    }
    return blocks;
  }

  /// Assigns tiles so that the grid fills whole waves of `slots` blocks, with as few tiles per block as
  /// possible. Returns the number of blocks.
  int deal_blocks(int slots) {
    int tiles = 0, longest = 0, expert_jobs = 0;
    for (const planned_gemv& job : jobs()) {
      tiles += batches(job) * job.tiles;
      longest = std::max(longest, job.tiles);
      expert_jobs += job.experts.list != nullptr;
    }
    if (experts_) slots *= ceil_div(tiles, slots * most_expert_tiles);
    int each = std::min(ceil_div(tiles, slots), longest);
    while (deal_runs(each) > slots && each < longest) ++each;
    // Expert jobs get the spare blocks. The kernel divides them up, once it knows the number of experts.
    const int spare = std::max(slots - deal_runs(each), 0);
    int end = 0;
    for (int i = 0; i < most_jobs; ++i) {
      planned_gemv& job = plan_.gemvs[i];
      if (job.experts.list) job.blocks = std::min(job.blocks + spare / expert_jobs, batches(job) * job.tiles);
      plan_.ends[i] = end += job.blocks;
    }
    return end;
  }

  const stream& on_;
  gemv_plan plan_{};
  int count_ = 0, batch_ = 0;
  bool experts_ = false;
};

}  // namespace

void multiply(const stream& on, gemv_jobs& jobs, list_state list) {
  if (!jobs.quantised.empty()) launch_planner(on, jobs.quantised).launch(list);
  jobs.quantised.clear();
}

}  // namespace strata::detail::gpu::decode
