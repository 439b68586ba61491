#pragma once

// The product of quantised weights and a tile of input rows, a group at a time.
//
// Each warp has weight rows of its own. It unpacks one group of them into registers, and runs through the
// tile's rows while the next group of both arrives in shared memory. So a short tile costs only its own rows,
// which suits experts, and the warps meet just once a group.

#include <algorithm>
#include <numeric>

#include "gpu/prompt/group_product.hpp"
#include "gpu/prompt/integer_product.hpp"

namespace strata::detail::gpu::prompt {

inline constexpr int band_warps = V_WARPS;
inline constexpr int band_threads = band_warps * warp_size;
inline constexpr int warp_rows = band_rows / band_warps;
inline constexpr int quad_rows = warp_rows / 8;
inline constexpr int warp_fragments = warp_rows / 16;

/// Eight lanes copy one row, 16 bytes each at a time.
inline constexpr int copy_lanes = 8;

/// One group of a warp's weight rows in shared memory, as they are stored, and as misaligned.
///
/// Quad q has the rows from q * quad_rows on, so that a lane's results are adjacent. Its r-th is in slot
/// 8r + q, so that the quads read different banks.
template <class Format>
class staged_weights {
 public:
  using block = typename Format::block;
  static constexpr int group_bytes = weight_fragments<Format>::blocks * sizeof(block);
  static constexpr int chunks = ceil_div<int>(group_bytes + 16 - std::gcd(sizeof(block), 16), 16);
  static constexpr int stride = 16 * (chunks | 1);
  static constexpr int bytes = warp_rows * stride;

  STRATA_DEVICE staged_weights(std::byte* room, const std::byte* matrix, const integer_product& job)
      : room_(room),
        matrix_(matrix),
        rows_(job.rows),
        row_bytes_(job.columns / Format::weights * sizeof(block)) {}

  STRATA_DEVICE void fetch(int first_row, int group) const {
    const int lane = lane_index();
    const std::byte* from =
        matrix_ + static_cast<std::size_t>(first_row) * row_bytes_ + lane % copy_lanes * 16;
    std::byte* to = room_ + lane / copy_lanes * stride + lane % copy_lanes * 16;
#pragma unroll
    for (int chunk = 0; chunk < chunks; chunk += copy_lanes) {
      if (chunk + lane % copy_lanes >= chunks) continue;
#pragma unroll
      for (int pass = 0; pass < warp_rows; pass += warp_size / copy_lanes) {
        const int row = (pass % 8 + lane / copy_lanes) * quad_rows + pass / 8;
        copy_async16(to + pass * stride + chunk * 16,
                     from + (offset(first_row, row, group) & ~15U) + chunk * 16);
      }
    }
  }

  /// Hides the memory's latency from a tile that is too short to do so itself.
  STRATA_DEVICE void prefetch(int first_row, int group) const {
    const std::byte* from = matrix_ + static_cast<std::size_t>(first_row) * row_bytes_;
    prefetch_l2(from + offset(first_row, threadIdx.x % warp_rows, group) + min(group_bytes - 1, 127));
  }

  /// The quad's r-th row.
  STRATA_DEVICE const block* row(int first_row, int group, int r) const {
    const int quad = lane_index() / 4;
    const int skipped = sizeof(block) % 16 == 0 ? 0 : offset(first_row, quad * quad_rows + r, group) & 15;
    return &object_at<block>(room_ + (8 * r + quad) * stride + skipped);
  }

 private:
  /// From `first_row`, which is aligned. The matrix's last row stands in for those after it.
  STRATA_DEVICE unsigned offset(int first_row, int row, int group) const {
    return min(row, rows_ - 1 - first_row) * row_bytes_ + group * group_bytes;
  }

  std::byte* room_;
  const std::byte* matrix_;
  int rows_;
  int row_bytes_;
};

/// A thread's share in copying a tile's input rows to shared memory.
template <class Format>
class input_copier {
 public:
  STRATA_DEVICE input_copier(const integer_product& job, const row_tile& tile) {
#pragma unroll
    for (int pass = 0; pass < passes; ++pass) {
      const int i = pass * pass_rows + threadIdx.x / copy_lanes;
      const unsigned row = job.tiles.row(tile, min(i, tile.count - 1));
      first_groups_[pass] = i < tile.count ? static_cast<int>(row / job.divisor) * job.input.groups : -1;
    }
  }

  STRATA_DEVICE void fetch(const integer_input& input, int group, std::byte* stage) const {
    const int chunk = threadIdx.x % copy_lanes;
#pragma unroll
    for (int pass = 0; pass < passes; ++pass) {
      if (first_groups_[pass] < 0) continue;
      const std::size_t at = static_cast<unsigned>(first_groups_[pass] + group);
      std::byte* to = stage + (pass * pass_rows + threadIdx.x / copy_lanes) * layout::stride + chunk * 16;
      const std::byte* codes = input.codes + chunk * 16 + at * group_weights;
      copy_async16(to, codes);
      copy_async16(to + group_weights / 2, codes + group_weights / 2);
      if (chunk < layout::note_chunks)
        copy_async16(to + group_weights, input.notes + chunk * 16 + at * integer_input::notes_bytes);
    }
  }

 private:
  using layout = input_fragments<Format>;
  static constexpr int pass_rows = band_threads / copy_lanes;
  static constexpr int passes = max_tile_height / pass_rows;

  int first_groups_[passes];
};

/// A warp's results for a whole tile.
struct tile_totals {
  float values[max_tile_height / 8][warp_fragments][4] = {};

  template <class Format>
  STRATA_DEVICE void add(const weight_fragments<Format> (&weights)[warp_fragments], const std::byte* stage,
                         int count) {
#pragma unroll
    for (int step = 0; step < max_tile_height; step += tile_step) {
      if (step > 0 && step >= count) continue;
#pragma unroll
      for (int first = step; first < step + tile_step; first += 8) {
        const input_fragments<Format> input(stage + first * input_fragments<Format>::stride);
#pragma unroll
        for (int f = 0; f < warp_fragments; ++f) add_group(values[first / 8][f], weights[f], input);
      }
    }
  }

  STRATA_DEVICE void store(const integer_product& job, const int* out_rows, int count, int first_row) const {
    const int lane = lane_index(), column = first_row + lane / 4 * quad_rows;
    const auto for_each_row = [&](auto write) {
#pragma unroll
      for (int own = 0; own < max_tile_height / 4; ++own) {
        const int i = own / 2 * 8 + lane % 4 * 2 + own % 2;
        float results[quad_rows];
#pragma unroll
        for (int r = 0; r < quad_rows; ++r) results[r] = values[own / 2][r / 2][r % 2 * 2 + own % 2];
        float* to = job.out[out_rows[i]] + column;
        if (i < count) write(to, results);
      }
    };
    if (job.out.stride % quad_rows == 0 && column + quad_rows <= job.rows) {
#if V_TILES == 2
      for_each_row(
          [](float* to, const float* from) { object_at<float4>(to) = {from[0], from[1], from[2], from[3]}; });
#else
      for_each_row([](float* to, const float* from) { object_at<float2>(to) = {from[0], from[1]}; });
#endif
    } else {
      for_each_row([&](float* to, const float* from) {
#pragma unroll
        for (int r = 0; r < quad_rows; ++r) {
          if (column + r < job.rows) to[r] = from[r];
        }
      });
    }
  }
};

/// Where things lie in a block's shared memory.
template <class Format>
struct shared_layout {
  static constexpr int warp_bytes = staged_weights<Format>::bytes + weight_fragments<Format>::trade_bytes;
  static constexpr int codebook = band_warps * warp_bytes;
  static constexpr int out_rows = codebook + Format::codebook_size * sizeof(typename Format::codebook_entry);
  static constexpr int stages = out_rows + max_tile_height * sizeof(int);

  STRATA_HOST_DEVICE static int stage(int index, int height) {
    return stages + index * height * input_fragments<Format>::stride;
  }
};

/// A warp's place in its work: it takes all groups of one band, then the next band.
struct band_cursor {
  int row;
  int group;

  STRATA_DEVICE band_cursor next(int groups) const {
    return group + 1 < groups ? band_cursor{row, group + 1} : band_cursor{row + band_rows, 0};
  }
};

/// Block (x, y) multiplies tile y by `bands` bands from x * bands on.
template <class Format>
__global__ void __launch_bounds__(band_threads, V_BLOCKS) integer_kernel(integer_product job, int bands) {
  using layout = shared_layout<Format>;
  using entry = typename Format::codebook_entry;
  std::byte* shared = dynamic_shared<std::byte>();
  const int warp = threadIdx.x / warp_size, groups = job.input.groups;
  std::byte* warp_room = shared + warp * layout::warp_bytes;
  entry* codebook = &object_at<entry>(shared + layout::codebook);
  int* out_rows = &object_at<int>(shared + layout::out_rows);

  release_dependents();
  await_inputs();
  const row_tile tile = job.tiles.at(blockIdx.y);
  if (tile.count == 0) return;
  const int first_row = blockIdx.x * bands * band_rows;
  const int end_row = min(first_row + bands * band_rows, job.rows);
  const int steps = ceil_div(end_row - first_row, +band_rows) * groups;

  const staged_weights<Format> staged(warp_room, tile.weights + job.offset, job);
  band_cursor at{first_row + warp * warp_rows, 0};
  if (at.row < end_row) staged.fetch(at.row, 0);
#pragma unroll 1
  for (int i = 16 * threadIdx.x; i < layout::out_rows - layout::codebook; i += 16 * band_threads)
    copy_async16(shared + layout::codebook + i, Format::codebook() + i / sizeof(entry));
  const input_copier<Format> copier(job, tile);
  copier.fetch(job.input, 0, shared + layout::stages);
  if (threadIdx.x < max_tile_height)
    out_rows[threadIdx.x] = job.tiles.row(tile, min(static_cast<int>(threadIdx.x), tile.count - 1));

  tile_totals totals;
  for (int step = 0; step < steps; ++step, at = at.next(groups)) {
    const band_cursor next = at.next(groups), later = next.next(groups);
    commit_copies();
    await_copies<0>();
    sync_block();
    if (step + 1 < steps)
      copier.fetch(job.input, next.group, shared + layout::stage(~step & 1, job.tiles.height));
    if (at.row >= end_row) continue;

    weight_fragments<Format> weights[warp_fragments];
    const int present = (job.columns - at.group * group_weights) / Format::weights;
#pragma unroll
    for (int f = 0; f < warp_fragments; ++f) {
      weights[f].load({staged.row(at.row, at.group, 2 * f), staged.row(at.row, at.group, 2 * f + 1)}, present,
                      codebook, warp_room + staged_weights<Format>::bytes);
    }
    sync_warp();
    if (next.row < end_row) staged.fetch(next.row, next.group);
    if (later.row < end_row) staged.prefetch(later.row, later.group);

    totals.add(weights, shared + layout::stage(step & 1, job.tiles.height), tile.count);
    if (next.group == 0) {
      totals.store(job, out_rows, tile.count, at.row);
      totals = {};
    }
  }
}

template <class Format>
void multiply_as(const stream& on, const integer_product& job) {
  // With short rows a block takes several bands to pay for its start, so long as the device stays full.
  constexpr int worthwhile_steps = 10, blocks_to_fill = 16;
  const int all_bands = ceil_div(job.rows, band_rows);
  const int spare = all_bands * job.tiles.count / (blocks_to_fill * on.multiprocessors);
  const int bands = std::clamp(spare, 1, ceil_div(worthwhile_steps, job.input.groups));
  launch(on, integer_kernel<Format>, dim3(ceil_div(all_bands, bands), job.tiles.count), dim3(band_threads),
         shared_layout<Format>::stage(2, job.tiles.height), job, bands);
}

}  // namespace strata::detail::gpu::prompt
