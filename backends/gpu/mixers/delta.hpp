#pragma once

// What the delta net's two passes share: the layout of its state, and the recurrence on a tile of registers.

#include <type_traits>

#include "gpu/mixers/rows.hpp"

namespace strata::detail::gpu {

void delta_decode(const stream& on, const window& rows, const delta_op& op);

/// Calls `visit` with the head size as a constant.
template <class Visit>
void with_head_size(const delta_shape& shape, const Visit& visit) {
  if (shape.head_size == 32) return visit(std::integral_constant<int, 32>{});
  if (shape.head_size == 64) return visit(std::integral_constant<int, 64>{});
  visit(std::integral_constant<int, 128>{});
}

/// The scalars of one row in one value head.
struct alignas(16) delta_gates {
  float decay;
  float beta;
  float overlap;  ///< k . q
};

/// One logged row of one value head: S = decay S + key correction'.
template <int Size>
struct alignas(16) delta_entry {
  float key[Size];
  float correction[Size];
  float decay;
};

/// One sequence's state in one layer.
template <int Size>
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
  STRATA_DEVICE delta_entry<Size>* logged(int position, int head) const {
    auto* log = reinterpret_cast<delta_entry<Size>*>(matrix(heads_) + delta_ring * channels_);
    return log + (position & (delta_ring - 1)) * heads_ + head;
  }

 private:
  float* matrices_;
  int heads_, channels_;
};

STRATA_DEVICE int key_head_of(const delta_shape& shape, int head) {
  return shape.heads_grouped ? head / (shape.value_heads / shape.key_heads) : head % shape.key_heads;
}

/// The value head that is the `index`th to read a key head.
STRATA_DEVICE int value_head_of(const delta_shape& shape, int key_head, int index) {
  return shape.heads_grouped ? key_head * (shape.value_heads / shape.key_heads) + index
                             : key_head + index * shape.key_heads;
}

/// A thread's share of one head's matrix: four columns, whose keys it shares with adjacent lanes.
/// Whole warps act together.
///
/// Register c holds column `column() ^ c`. That way, exchanging fixed registers between lanes leaves each
/// lane with the sum of its own column.
template <int Size>
class delta_tile {
 public:
  /// With more, the shuffles cost more than the extra warps hide.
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
  /// Two threads have each column. This is true of one.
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

  /// Takes one row but for its update. The output comes from the old matrix, so that it need not wait.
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

  STRATA_DEVICE void replay(const delta_entry<Size>& entry) {
    update(slice_of(entry.key), entry.correction[column()], entry.decay);
  }

 private:
  STRATA_DEVICE static void spread(const float4& four, float* to) {
    to[0] = four.x;
    to[1] = four.y;
    to[2] = four.z;
    to[3] = four.w;
  }

  /// A matrix is stored by key % 4, four columns and key / 4.
  STRATA_DEVICE int place(int i) const {
    return (i % 4 * Size / 4 + group_) * Size + i / 4 * 4 * lanes + 4 * lane_;
  }

  /// The element of S'x for this thread's column, over the keys of four lanes.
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
