#pragma once

// The integer GEMM's shared memory, and the asynchronous copies that fill it with one group of weights and
// inputs at a time.

#include <algorithm>
#include <numeric>

#include "gpu/prefill/group_gemm.hpp"
#include "gpu/prefill/integer_gemm.hpp"

namespace strata::detail::gpu::prefill {

inline constexpr int quad_rows = warp_rows / 8;

/// Eight lanes copy one row, with 16 bytes per lane in each copy.
inline constexpr int copy_lanes = 8;
inline constexpr int rows_per_copy = warp_size / copy_lanes;

/// One group of a warp's weight rows in shared memory, still quantised, and as misaligned as in the matrix.
///
/// Quad q takes the rows from q * quad_rows on, so that a lane's outputs are adjacent. Its r-th row is stored
/// at index 8r + q, which avoids bank conflicts between quads.
template <class Format>
class staged_weights {
 public:
  using block = typename Format::block;
  static constexpr int group_bytes = weight_fragments<Format>::blocks * sizeof(block);
  static constexpr int chunks = ceil_div<int>(group_bytes + 16 - std::gcd(sizeof(block), 16), 16);
  static constexpr int stride = 16 * (chunks | 1);
  static constexpr int bytes = warp_rows * stride;

  STRATA_DEVICE staged_weights(std::byte* room, const std::byte* matrix, const integer_gemm& job)
      : room_(room),
        matrix_(matrix),
        rows_(job.rows),
        row_bytes_(job.columns / Format::weights * sizeof(block)) {}

  STRATA_DEVICE void fetch(int first_row, int group) const {
    const int chunk = lane_index() % copy_lanes, slot = lane_index() / copy_lanes;
    const uint4* from = &object_at<uint4>(start_of(first_row)) + chunk;
    std::byte* to = room_ + slot * stride + chunk * 16;
    const unsigned first = slot * quad_rows * row_bytes_ + group * group_bytes,
                   last = last_offset(first_row, group);
#pragma unroll
    for (int ahead = 0; ahead < chunks; ahead += copy_lanes) {
      if (chunk + ahead >= chunks) continue;
#pragma unroll
      for (int pass = 0; pass < warp_rows; pass += rows_per_copy) {
        const unsigned offset = min(first + (pass % 8 * quad_rows + pass / 8) * row_bytes_, last);
        copy_async16(to + pass * stride + ahead * 16, from + offset / 16 + ahead);
      }
    }
  }

  STRATA_DEVICE void prefetch(int first_row, int group) const {
    prefetch_l2(start_of(first_row) + offset_of(first_row, lane_index(), group) + min(group_bytes - 1, 127));
  }

  /// The address in shared memory of this quad's r-th row.
  STRATA_DEVICE const block* row(int first_row, int group, int r) const {
    const int quad = lane_index() / 4;
    const int skipped = sizeof(block) % 16 == 0 ? 0 : offset_of(first_row, quad * quad_rows + r, group) % 16;
    return &object_at<block>(room_ + (8 * r + quad) * stride + skipped);
  }

 private:
  /// A warp's first row is a multiple of 16, so its address is 16-byte aligned.
  STRATA_DEVICE const std::byte* start_of(int first_row) const {
    return matrix_ + static_cast<std::size_t>(static_cast<unsigned>(first_row)) * row_bytes_;
  }
  /// The offset of the warp's last valid row. Rows past the end of the matrix are clamped to it.
  STRATA_DEVICE unsigned last_offset(int first_row, int group) const {
    return min(warp_rows - 1, rows_ - 1 - first_row) * row_bytes_ + group * group_bytes;
  }
  STRATA_DEVICE unsigned offset_of(int first_row, int row, int group) const {
    return min(row * row_bytes_ + group * group_bytes, last_offset(first_row, group));
  }

  std::byte* room_;
  const std::byte* matrix_;
  int rows_;
  unsigned row_bytes_;
};

/// For each row of a tile, where its input starts and which output row it writes. The tile is padded by
/// repeating its last row, which is then simply computed and stored several times.
template <int Capacity>
struct tile_table {
  alignas(16) unsigned first_groups[Capacity];
  int out_rows[Capacity];

  STRATA_DEVICE void fill(const integer_gemm& job, const row_tile& tile) {
    const int i = static_cast<int>(threadIdx.x);
    if (i >= Capacity) return;
    const int row = job.tiles.row(tile, min(i, tile.count - 1));
    first_groups[i] = static_cast<unsigned>(row) / job.divisor * job.input.groups;
    out_rows[i] = row;
  }
};

/// Starts one warp's copies to `to` of one group of the `tile_step` input rows that `first_groups` lists.
template <class Format>
STRATA_DEVICE void fetch_inputs(const integer_input& input, const unsigned* first_groups, int group,
                                std::byte* to) {
  using layout = input_fragments<Format>;
  const int lane = lane_index(), first = lane / copy_lanes * 4, chunk = lane % copy_lanes;
  const uint4 four = object_at<uint4>(first_groups + first);
  const std::size_t starts[] = {four.x, four.y, four.z, four.w}, noted = first_groups[lane / 2];
  const std::byte* codes = input.codes + (group * group_weights + chunk * 16);
#pragma unroll
  for (int i = 0; i < 4; ++i) {
#pragma unroll
    for (int at = 0; at < group_weights; at += copy_lanes * 16)
      copy_async16(to + (first + i) * layout::stride + chunk * 16 + at,
                   codes + starts[i] * group_weights + at);
  }
  const std::byte* notes = input.notes + (noted + group) * integer_input::notes_bytes + lane % 2 * 16;
#pragma unroll
  for (int ahead = 0; ahead < layout::note_chunks; ahead += 2) {
    if (ahead + lane % 2 < layout::note_chunks)
      copy_async16(to + lane / 2 * layout::stride + group_weights + (ahead + lane % 2) * 16,
                   notes + ahead * 16);
  }
}

/// The fixed part of a thread block's shared memory. Each warp's weights follow it, and then a double buffer
/// of input rows.
template <class Format>
struct band_memory {
  /// The tallest tile whose accumulators fit in a warp's registers, beside the format's codes and scales.
  static constexpr int capacity = is_one_of<Format, formats::q2_0, formats::q3_k, formats::iq4_xs,
                                            formats::iq3_s, formats::iq3_xxs, formats::iq2_xxs>
                                      ? max_tile_height
                                      : 64;
  /// See `block_warps`.
  static constexpr int most_warps =
      Format::codebook_size > 0 || is_one_of<Format, formats::q3_k, formats::q6_k, formats::iq4_xs>
          ? most_block_warps
          : usual_block_warps;
  static constexpr int codebook_bytes = Format::codebook_size * sizeof(typename Format::codebook_entry);
  static constexpr int warp_bytes = staged_weights<Format>::bytes + weight_fragments<Format>::trade_bytes;

  tile_table<capacity> table;
  alignas(16) typename Format::codebook_entry codebook[std::max(1, +Format::codebook_size)];

  /// The whole size, for a thread block of so many warps and tiles of this height.
  static int bytes(int warp_count, int height) {
    return static_cast<int>(sizeof(band_memory)) + warp_count * warp_bytes +
           2 * height * input_fragments<Format>::stride;
  }
  /// The warps in this thread block. Where that is a constant, addresses in shared memory are too.
  STRATA_DEVICE static int warps() {
    return most_warps == usual_block_warps ? usual_block_warps : static_cast<int>(blockDim.x / warp_size);
  }
  STRATA_DEVICE std::byte* weights_of(int warp) {
    return reinterpret_cast<std::byte*>(this + 1) + warp * warp_bytes;
  }
  STRATA_DEVICE std::byte* input(int row) {
    return weights_of(warps()) + row * input_fragments<Format>::stride;
  }

  STRATA_DEVICE void fetch_codebook() {
#pragma unroll 1
    for (int at = 16 * threadIdx.x; at < codebook_bytes; at += 16 * warps() * warp_size)
      copy_async16(codebook + at / sizeof codebook[0], Format::codebook() + at / sizeof codebook[0]);
  }

  STRATA_DEVICE void fetch_stage(const integer_input& from, int warp, int count, int group, int stage_row) {
#pragma unroll
    for (int round = 0; round < ceil_div(capacity, usual_block_warps * tile_step); ++round) {
      const int first = (round * warps() + warp) * tile_step;
      if (first < count)
        fetch_inputs<Format>(from, table.first_groups + first, group, input(stage_row + first));
    }
  }
};

}  // namespace strata::detail::gpu::prefill
