#pragma once

// The two matmuls of attention_listed.cu, whose keys and values go from global memory straight into
// registers.
//
// A warp's `listed_keys` are 16 positions of a tile, and its `listed_values` a quarter of the dimensions of
// all positions. For both, `load` starts to fetch a tile, whose table of addresses must stay valid until it
// is multiplied.

#include "gpu/mixers/attention.hpp"

namespace strata::detail::gpu {

inline constexpr int listed_warps = listed_tile / 16;

#ifdef STRATA_MMA

/// The operands are loaded whole, ahead of their use. They fit the registers together unless the heads are
/// wide.
template <int Size>
inline constexpr bool loads_ahead = Size <= warp_dimensions;

/// The tables of addresses that are in use at once.
inline constexpr int listed_tables = 2;

template <int Size, kv_format Format>
class listed_keys {
 public:
  static constexpr int runs = Size / 32;

  /// The queries, for shared memory.
  struct queries {
    /// Indexed by run of 32 dimensions, upper or lower eight heads, and lane.
    half_run<8> fragments[runs][2][warp_size];

    /// Starts asynchronous copies of the group's heads. All threads of the block must call it.
    STRATA_DEVICE void stage(const float16* heads, int count, int size) {
#pragma unroll
      for (int round = 0; round < 2 * runs; round += listed_warps) {
        const int run = (round + warp_of_thread()) / 2, half = warp_of_thread() % 2;
        const int head = 8 * half + lane_index() / 4;
        const bool exists = head < count && 32 * run < size;
        const int offset = exists ? head * size + 32 * run + lane_index() % 4 * 8 : 0;
        copy_async16(&fragments[run][half][lane_index()], heads + offset, exists);
      }
      commit_copies();
    }
  };

  STRATA_DEVICE void load(const kv_row* tile, int size) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const kv_row row = tile[16 * warp_of_thread() + 8 * half + lane_index() / 4];
#pragma unroll
      for (int run = 0; run < runs; ++run)
        if (32 * run < size) keys_[half][run].load(row, 32 * run + lane_index() % 4 * 8);
    }
  }

  STRATA_DEVICE void score(const queries& staged, float (&scores)[2][4]) const {
#pragma unroll
    for (int run = 0; run < runs; ++run) {
      const half_run<8> upper = staged.fragments[run][0][lane_index()],
                        lower = staged.fragments[run][1][lane_index()];
#pragma unroll
      for (int half = 0; half < 2; ++half)
        warp_tile::multiply_runs(scores[half], upper, lower, keys_[half][run].halves());
    }
  }

 private:
  stored_run<Format, 8> keys_[2][runs] = {};
};

/// Column n of the j-th MMA is dimension n * width + j of the warp's quarter, so that a lane loads adjacent
/// dimensions.
template <int Size, kv_format Format>
class listed_values {
  static constexpr int width = Size / 32;
  static constexpr int steps = listed_tile / 16;

 public:
  /// For each of its rows, a lane computes `count` outputs, in runs of `adjacent` dimensions.
  static constexpr int count = 2 * width, adjacent = count;
  STRATA_DEVICE static int dimension(int n) { return first_dimension(warp_tile::own_column(0)) + n; }
  STRATA_DEVICE float output(int r, int n) const { return sums_[n % width][2 * r + n / width]; }

  STRATA_DEVICE auto& sums() { return sums_; }

  STRATA_DEVICE void load(const kv_row* tile, int size, int plane_bytes) {
    const int first = min(first_dimension(lane_index() / 4), size - width);
#pragma unroll
    for (int i = 0; i < 4 * steps; ++i) {
      const kv_row key = tile[warp_tile::own_column(i)];
      values_[i / 4][i % 4].load({key.data + plane_bytes, key.to_scales}, first);
    }
  }

  STRATA_DEVICE void accumulate(const warp_tile::weight_operand (&weights)[steps]) {
#pragma unroll
    for (int step = 0; step < steps; ++step) {
      half_run<width> rows[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) rows[i] = values_[step][i].halves();
#pragma unroll
      for (int j = 0; j < width; ++j) {
        const std::uint32_t selection = j % 2 ? 0x7632 : 0x5410;
        mma_f16(sums_[j], weights[step].words,
                {byte_perm(rows[0].pairs[j / 2], rows[1].pairs[j / 2], selection),
                 byte_perm(rows[2].pairs[j / 2], rows[3].pairs[j / 2], selection)});
      }
    }
  }

 private:
  STRATA_DEVICE static int first_dimension(int column) { return (8 * warp_of_thread() + column) * width; }

  stored_run<Format, width> values_[steps][4];
  float sums_[width][4] = {};
};

#else

/// Several lanes need each element, so a whole tile would not fit the registers. `load` only prefetches it
/// into the L2 cache, and it is read as it is multiplied.
template <int Size>
inline constexpr bool loads_ahead = true;

inline constexpr int listed_tables = 3;

/// The keys or values that a table lists, as a source for warp_tile.hpp. Dimensions past the head size are
/// clamped.
template <kv_format Format>
struct listed_rows {
  static constexpr int unroll = 2;

  const kv_row* keys;
  int size;
  int offset;  ///< From a key to the row, in bytes.

  template <int Count>
  STRATA_DEVICE stored_run<Format, Count> read(int row, int first) const {
    stored_run<Format, Count> run{};
    run.load({keys[row].data + offset, keys[row].to_scales}, min(first, size - Count));
    return run;
  }

  /// Prefetches the 16 rows from `first`.
  STRATA_DEVICE void prefetch(int first) const {
    constexpr int line = 128, element = Format == kv_format::fp16 ? 2 : 1;
    const std::byte* row = keys[first + lane_index() % 16].data + offset;
    for (int at = lane_index() / 16 * line; at < size * element; at += 2 * line) prefetch_l2(row + at);
  }
};

template <int Size, kv_format Format>
class listed_keys {
 public:
  struct alignas(16) queries {
    float16 rows[warp_tile::height][Size + 8];

    STRATA_DEVICE void stage(const float16* heads, int count, int size) {
#pragma unroll
      for (int round = 0; round < warp_tile::height * Size / 8; round += listed_warps * warp_size) {
        const int chunk = round + threadIdx.x, head = chunk / (Size / 8), first = chunk % (Size / 8) * 8;
        const bool exists = head < count && first < size;
        copy_async16(&rows[head][first], heads + (exists ? head * size + first : 0), exists);
      }
      commit_copies();
    }
  };

  STRATA_DEVICE void load(const kv_row* tile, int size) {
    rows_ = {tile + 16 * warp_of_thread(), size, 0};
    rows_.prefetch(0);
  }

  STRATA_DEVICE void score(const queries& staged, float (&scores)[2][4]) const {
    warp_tile::add_dot_products<Size>(
        scores, [&](int r) { return &staged.rows[warp_tile::own_row(r)][0]; }, rows_, rows_.size);
  }

 private:
  listed_rows<Format> rows_;
};

template <int Size, kv_format Format>
class listed_values {
  /// WMMA takes at least 32 dimensions, which leaves two warps without outputs in the narrowest heads.
  static constexpr int width = warp_tile::has_matrix_unit && Size < 128 ? 32 : Size / listed_warps;
  using sums_type = warp_tile::weighted_sums<width>;

 public:
  static constexpr int count = width / warp_tile::row_lanes, adjacent = sums_type::adjacent;
  STRATA_DEVICE static int dimension(int n) { return width * warp_of_thread() + sums_type::column(n); }
  STRATA_DEVICE float output(int r, int n) const { return warp_tile::at(sums_.values, r, n); }

  STRATA_DEVICE auto& sums() { return sums_.values; }

  STRATA_DEVICE void load(const kv_row* tile, int size, int plane_bytes) {
    rows_ = {tile, size, plane_bytes};
    rows_.prefetch(16 * warp_of_thread());
  }

  STRATA_DEVICE void accumulate(const warp_tile::weight_operand (&weights)[listed_tile / 16]) {
    sums_.add(weights, rows_, width * warp_of_thread());
  }

 private:
  listed_rows<Format> rows_;
  sums_type sums_;
};

#endif

}  // namespace strata::detail::gpu
