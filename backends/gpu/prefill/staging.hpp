#pragma once

// The integer GEMM's shared memory, and the asynchronous copies that fill it with weights and inputs.

#include <algorithm>
#include <numeric>

#include "gpu/prefill/group_mma.hpp"
#include "gpu/prefill/group_wmma.hpp"

namespace strata::detail::gpu::prefill {

/// `warp_weights` is this GPU's inner step. The host cannot tell whether a Radeon has WMMA, and sizes the
/// launch for `launched_weights`.
#ifdef STRATA_MMA
template <class Format>
using launched_weights = mma_weights<Format>;
#else
template <class Format>
using launched_weights = dot4_weights<Format>;
#endif

#ifdef STRATA_WMMA
template <class Format>
using warp_weights = wmma_weights<Format>;
#else
template <class Format>
using warp_weights = launched_weights<Format>;
#endif

/// One group of a warp's weight rows in shared memory, still quantised, and as misaligned as in the matrix.
/// The lanes that unpack a row also copy it. Their r-th rows are stored together, which avoids bank
/// conflicts.
template <class Format>
class staged_weights {
  using block = typename Format::block;
  using weights = warp_weights<Format>;

  static constexpr int lane_rows = weights::lane_rows, row_sets = weights::warp_rows / lane_rows;
  static constexpr int row_lanes = warp_size / row_sets;
  static constexpr int group_bytes = weight_group<Format>::blocks * sizeof(block);
  static constexpr int chunks = ceil_div<int>(group_bytes + 16 - std::gcd(sizeof(block), 16), 16);
  static constexpr int stride = 16 * (chunks | 1);

 public:
  /// A warp's room, which ends with the `trade_bytes`.
  static constexpr int bytes = most_warp_rows * stride + launched_weights<Format>::trade_bytes;

  /// The rows that it will fetch start at `first_row`. That is a multiple of 16, so its address is too.
  STRATA_DEVICE staged_weights(std::byte* room, const std::byte* matrix, const integer_gemm& job,
                               int first_row)
      : room_(room),
        job_(job),
        first_row_(first_row),
        start_(matrix + static_cast<std::size_t>(first_row) * row_bytes()) {}

  /// Moves to a group of the warp's rows, which start at `row`.
  STRATA_DEVICE void seek(int row, int group) {
    offset_ = (row - first_row_ + weights::first_row()) * row_bytes() + group * group_bytes;
    last_offset_ =
        (min(job_.rows, row + weights::warp_rows) - 1 - first_row_) * row_bytes() + group * group_bytes;
  }

  STRATA_DEVICE void seek_next_group() { offset_ += group_bytes, last_offset_ += group_bytes; }

  STRATA_DEVICE void fetch() const {
#pragma unroll
    for (int r = 0; r < lane_rows; ++r) {
      const std::byte* from = start_ + ((offset_of(r) & ~15U) + 16 * weights::row_lane());
      std::byte* to = stored_row(r) + 16 * weights::row_lane();
#pragma unroll
      for (int ahead = 0; ahead < chunks; ahead += row_lanes) {
        if (ahead + row_lanes <= chunks || weights::row_lane() < chunks % row_lanes)
          copy_async16(to + 16 * ahead, from + 16 * ahead);
      }
    }
  }

  /// Asks L2 for a group of the rows from `row` on.
  STRATA_DEVICE void prefetch(int row, int group) const {
    const unsigned own = min(row + lane_index(), job_.rows - 1) - first_row_;
    prefetch_l2(start_ + (own * row_bytes() + group * group_bytes + min(group_bytes - 1, 127)));
  }

  /// Where this lane's rows are, once `fetch` has brought them. `group` is the one that it has moved to.
  STRATA_DEVICE stored_group<Format, lane_rows> fetched(
      int group, const typename Format::codebook_entry* codebook) const {
    const int present = static_cast<int>(row_blocks()) - group * weight_group<Format>::blocks;
    stored_group<Format, lane_rows> stored{{}, codebook, present, room_ + most_warp_rows * stride};
#pragma unroll
    for (int r = 0; r < lane_rows; ++r)
      stored.rows[r] = &object_at<block>(stored_row(r) + (sizeof(block) % 16 == 0 ? 0 : offset_of(r) % 16));
    return stored;
  }

 private:
  STRATA_DEVICE unsigned row_blocks() const { return static_cast<unsigned>(job_.columns) / Format::weights; }
  STRATA_DEVICE unsigned row_bytes() const { return row_blocks() * sizeof(block); }
  /// Rows past the end of the matrix are clamped to its last.
  STRATA_DEVICE unsigned offset_of(int r) const { return min(offset_ + r * row_bytes(), last_offset_); }
  STRATA_DEVICE std::byte* stored_row(int r) const {
    return room_ + (r * row_sets + weights::first_row() / lane_rows) * stride;
  }

  std::byte* room_;
  const integer_gemm& job_;
  int first_row_;
  const std::byte* start_;
  /// From `start_` to the group in this lane's first row, and in the last of the warp's rows that the matrix
  /// has.
  unsigned offset_, last_offset_;
};

/// The fixed part of a thread block's shared memory. The codebook follows it, and then each warp's
/// `staged_weights`.
template <class Format>
struct band_memory {
  using layout = weight_group<Format>;
  using entry = typename Format::codebook_entry;
  static constexpr int capacity = launched_weights<Format>::capacity;
  static constexpr int codebook_bytes = Format::codebook_size * sizeof(entry);

  /// What a block of four warps may take: half of a GeForce's 99 KiB or, without MMAs, all of Pascal's 48.
#ifdef STRATA_MMA
  static constexpr int most_bytes = 49 << 10;
#else
  static constexpr int most_bytes = 48 << 10;
#endif
  static constexpr int step_bytes = 2 * tile_step * (input_stride + layout::notes_stride);
  static constexpr int other_bytes =
      2 * capacity * sizeof(unsigned) + codebook_bytes + usual_block_warps * staged_weights<Format>::bytes;
  /// A tile's inputs pass through a double buffer, in stages of this many rows, so its height costs no room.
  static constexpr int stage_rows = other_bytes + 2 * step_bytes <= most_bytes ? 2 * tile_step : tile_step;

  alignas(16) std::byte codes[2 * stage_rows * input_stride];
  std::byte notes[2 * stage_rows * layout::notes_stride];
  /// For each row of the tile, the index of its input's first group, and the output row that it writes.
  unsigned first_groups[capacity];
  unsigned out_rows[capacity];

  static constexpr std::size_t bytes(int warps) {
    return sizeof(band_memory) + codebook_bytes + warps * staged_weights<Format>::bytes;
  }
  STRATA_DEVICE entry* codebook() { return reinterpret_cast<entry*>(this + 1); }
  STRATA_DEVICE std::byte* weights_of(int warp) {
    return reinterpret_cast<std::byte*>(this + 1) + codebook_bytes + warp * staged_weights<Format>::bytes;
  }

  STRATA_DEVICE void fetch_codebook() {
    constexpr int each = 16 / sizeof(entry), threads = usual_block_warps * warp_size;
#pragma unroll
    for (int first = 0; first < Format::codebook_size; first += each * threads) {
      const int i = first + each * static_cast<int>(threadIdx.x);
      if (threadIdx.x < threads && i < Format::codebook_size)
        copy_async16(codebook() + i, Format::codebook() + i);
    }
  }

  /// The tile is padded by repeating its last row.
  STRATA_DEVICE void list_rows(const integer_gemm& job, const row_tile& tile) {
    static_assert(capacity <= usual_block_warps * warp_size);
    const int i = static_cast<int>(threadIdx.x);
    if (i >= capacity) return;
    out_rows[i] = job.tiles.row(tile, min(i, tile.count - 1));
    first_groups[i] = out_rows[i] / job.divisor * job.input.groups;
  }

  /// Starts to copy one group of the tile's rows from `first` on, as many of its `count` as a stage holds, to
  /// the rows from `stage` on. A warp copies eight rows, and eight of its lanes copy two.
  STRATA_DEVICE void fetch_inputs(const integer_input& input, int warp, int group, int first, int count,
                                  int stage) {
    if (8 * warp >= min(count - first, +stage_rows)) return;
    const unsigned row = threadIdx.x / 8 * 2, chunk = threadIdx.x % 8;
    const uint2 pair = object_at<uint2>(first_groups + first + row);
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const std::byte* from =
          input.codes + (((i == 0 ? pair.x : pair.y) + group) * group_weights + 16 * chunk);
      std::byte* to = codes + stage * input_stride + chunk_offset(row + i, chunk);
      copy_async16(to, from);
      copy_async16(to + 128, from + 128);
    }
    const unsigned index = (chunk < 4 ? pair.x : pair.y) + group;
    const std::byte* from = input.notes + (index * integer_input::notes_bytes + chunk % 4 * 16);
    std::byte* to = notes + (stage + threadIdx.x / 4) * layout::notes_stride + chunk % 4 * 16;
    if (chunk % 4 < layout::note_chunks) copy_async16(to, from);
  }
};

}  // namespace strata::detail::gpu::prefill
