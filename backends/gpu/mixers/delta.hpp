#pragma once

// What the gated delta net's prefill and decode kernels share: the layout of the recurrent state, and the
// recurrence on a tile of the state matrix S held in registers.
//
// `Channels` is true in the kernels for a decay by key channel (KDA), which exist only for heads of 128.

#include <type_traits>

#include "gpu/mixers/rows.hpp"

namespace strata::detail::gpu {

void delta_decode(const stream& on, const window& rows, const delta_op& op);

/// Calls `visit` with the head size as a compile-time constant.
template <class Visit>
void with_head_size(const delta_shape& shape, const Visit& visit) {
  if (shape.head_size == 32) return visit(std::integral_constant<int, 32>{});
  if (shape.head_size == 64) return visit(std::integral_constant<int, 64>{});
  visit(std::integral_constant<int, 128>{});
}

/// The scalars of the recurrence for one token and one value head.
struct alignas(16) delta_gates {
  float decay;
  float beta;
  float overlap;  ///< The dot product of the normalised key and query.
};

/// One token's update of one value head's state: S = decay * S + outer(key, correction). Decode logs updates
/// and applies them in the next window, so that those of rejected drafts can be dropped.
template <int Size, bool Channels>
struct alignas(16) delta_entry {
  float key[Size];
  float correction[Size];
  float decays[Channels ? Size : 1];
};

/// One sequence's recurrent state in one layer: a matrix for each value head, a ring buffer of the
/// convolution's recent inputs, and a ring buffer of logged updates.
template <int Size, bool Channels = false>
class delta_state {
 public:
  STRATA_DEVICE delta_state(const delta_op& op, const segment& owner)
      : matrices_(reinterpret_cast<float*>(owner.state + op.state_offset)),
        heads_(op.shape.value_heads),
        channels_(op.shape.channels()) {}

  STRATA_DEVICE float* matrix(int head) const { return matrices_ + head * Size * Size; }
  STRATA_DEVICE float* inputs(int position) const {
    return matrix(heads_) + (position & (delta_ring - 1)) * channels_;
  }
  STRATA_DEVICE delta_entry<Size, Channels>* logged(int position, int head) const {
    auto* log = reinterpret_cast<delta_entry<Size, Channels>*>(matrix(heads_) + delta_ring * channels_);
    return log + (position & (delta_ring - 1)) * heads_ + head;
  }

 private:
  float* matrices_;
  int heads_, channels_;
};

STRATA_DEVICE int key_head_of(const delta_shape& shape, int head) {
  return shape.heads_grouped ? head / (shape.value_heads / shape.key_heads) : head % shape.key_heads;
}

/// The `index`-th of the value heads that share a key head.
STRATA_DEVICE int value_head_of(const delta_shape& shape, int key_head, int index) {
  return shape.heads_grouped ? key_head * (shape.value_heads / shape.key_heads) + index
                             : key_head + index * shape.key_heads;
}

/// One thread's tile of a head's state matrix: four columns (value dimensions) by an eighth of the rows (key
/// dimensions). Eight adjacent lanes cover the same columns. Whole warps must call the methods together.
///
/// Register c holds column `column() ^ c`. That way, shuffles of fixed registers leave each lane with the sum
/// of its own column.
template <int Size>
class delta_tile {
 public:
  /// The lanes that share four columns. With more, the shuffles cost more than the extra warps hide.
  static constexpr int lanes = 8;
  static constexpr int keys = Size / lanes;

  /// This thread's part of a key or a query.
  struct slice {
    float at[keys];
  };

  struct outcome {
    float correction;
    float output;
  };

  STRATA_DEVICE explicit delta_tile(unsigned thread) : group_(thread / lanes), lane_(thread % lanes) {}

  STRATA_DEVICE int column() const { return 4 * group_ + (lane_ & 3); }
  /// Two threads get the results for each column. This is true in one of them, which should write them.
  STRATA_DEVICE bool leads() const { return lane_ < 4; }

  STRATA_DEVICE void load(const float* matrix) {
#pragma unroll
    for (int i = 0; i < keys; ++i) spread(load_as<float4>(matrix + place(i)), cells_[i]);
  }

  STRATA_DEVICE void store(float* matrix) const {
#pragma unroll
    for (int i = 0; i < keys; ++i)
      store_as(matrix + place(i), float4{cells_[i][0], cells_[i][1], cells_[i][2], cells_[i][3]});
  }

  STRATA_DEVICE slice slice_of(const float* vector) const {
    slice part;
#pragma unroll
    for (int i = 0; i < keys; i += 4) spread(load_as<float4>(vector + lanes * i + 4 * lane_), part.at + i);
    return part;
  }

  /// Computes one token's correction and output, but does not update the matrix. The output is derived from
  /// the old matrix and `gates.overlap`, so that it need not wait for `update`.
  STRATA_DEVICE outcome respond(const slice& key, const slice& query, float value,
                                const delta_gates& gates) const {
    float recalled = project(key), read = project(query);
    recalled += shuffle_xor(recalled, 4);
    read += shuffle_xor(read, 4);
    const float correction = gates.beta * fmaf(-gates.decay, recalled, value);
    return {correction, fmaf(gates.overlap, correction, gates.decay * read)};
  }

  STRATA_DEVICE void update(const slice& key, float correction, float decay) {
#pragma unroll
    for (int c = 0; c < 4; ++c) {
      const float step = c == 0 ? correction : shuffle_xor(correction, c);
#pragma unroll
      for (int i = 0; i < keys; ++i) cells_[i][c] = fmaf(key.at[i], step, decay * cells_[i][c]);
    }
  }

  /// Multiplies each row by its own decay. The token's `respond` and `update` then take a decay of 1.
  STRATA_DEVICE void fade(const float* decays) {
    const slice own = slice_of(decays);
#pragma unroll
    for (int i = 0; i < 4 * keys; ++i) cells_[i / 4][i % 4] *= own.at[i / 4];
  }

  template <bool Channels>
  STRATA_DEVICE void replay(const delta_entry<Size, Channels>& entry) {
    if constexpr (Channels) fade(entry.decays);
    update(slice_of(entry.key), entry.correction[column()], Channels ? 1 : entry.decays[0]);
  }

 private:
  STRATA_DEVICE static void spread(const float4& four, float* to) {
    to[0] = four.x;
    to[1] = four.y;
    to[2] = four.z;
    to[3] = four.w;
  }

  /// The offset of this thread's i-th row. In memory a matrix is indexed by key % 4, then by group of four
  /// columns, then by key / 4.
  STRATA_DEVICE int place(int i) const {
    return (i % 4 * Size / 4 + group_) * Size + i / 4 * 4 * lanes + 4 * lane_;
  }

  /// This thread's column of transpose(S) * x, summed over the rows of four lanes: half of the full sum.
  STRATA_DEVICE float project(const slice& x) const {
    float sums[4] = {};
#pragma unroll
    for (int i = 0; i < keys; ++i) {
#pragma unroll
      for (int c = 0; c < 4; ++c) sums[c] = fmaf(cells_[i][c], x.at[i], sums[c]);
    }
    return (sums[0] + shuffle_xor(sums[1], 1)) + (shuffle_xor(sums[2], 2) + shuffle_xor(sums[3], 3));
  }

  int group_, lane_;
  float cells_[keys][4];
};

}  // namespace strata::detail::gpu
