#pragma once

// The arithmetic of attention on the CPU.
//
// As in FlashAttention, queries that read the same keys form a band, which goes through the keys one tile at
// a time with an online softmax. Tiles start at multiples of their size and masked positions have a
// weight of exactly zero, so a query's result does not depend on which band it is in.
//
// The positions are dealt like cards, a page at a time, to `attention_splits` splits. Each has a softmax of
// its own, so that many threads can share one band. The splits are then added in order, whichever threads ran
// them.

#include <algorithm>
#include <limits>
#include <span>
#include <utility>

#include "cpu/backend.hpp"
#include "cpu/head_rotator.hpp"
#include "cpu/kv_pages.hpp"

namespace strata::detail::cpu {

inline constexpr int band_queries = 64;
static_assert(cpu::max_head_size == detail::max_head_size);

/// The data that the threads of one attention operation share.
class attention {
 public:
  attention(const kernel_set& chosen, const window& rows, const attention_op& operation)
      : kernels(chosen),
        op(operation),
        size(op.shape.head_size),
        group(op.shape.heads / op.shape.kv_heads),
        rows_(rows.rows),
        queries_(op.out ? workspace_floats(rows, static_cast<std::size_t>(rows.rows) * op.shape.heads * size *
                                                     attention_copies(rows.kind))
                        : nullptr) {}

  /// A query after RoPE. Those of one KV head are numbered token * group + the head's index in its group.
  float* query(int kv_head, int number) const {
    return row_of(queries_, kv_head * rows_ * group + number, size);
  }
  /// In decode, room for `attention_splits` weighted sums of values for each query.
  float* split_output(int index) const { return row_of(queries_, rows_ * op.shape.heads + index, size); }
  /// Converts a query's number to token * heads + head, its index in the operation's input and output.
  int head_of(int kv_head, int number) const {
    return number / group * op.shape.heads + kv_head * group + number % group;
  }
  const float* raw_query(int head) const { return row_of(op.query, head, op.shape.gated ? 2 * size : size); }

  /// Writes a token's keys and values to the KV cache, and applies the norm and RoPE to its queries.
  void store_token(const segment& owner, int row) const {
    const kv_pages pages(op, owner);
    const int position = position_of(owner, row);
    const head_rotator rotate(op, owner, position);
    float key[max_head_size];
    for (int head = 0; head < op.shape.kv_heads; ++head) {
      const int at = row * op.shape.kv_heads + head;
      rotate(row_of(op.key, at, size), op.key_gain, size, key);
      pages.store(kernels, key, pages.key(position, head));
      const float* value = op.shape.latent ? nullptr : row_of(op.value, at, size);
      if (value && op.shape.norms_values) {
        const float scale = inverse_rms(value, size, op.shape.epsilon);
        std::transform(value, value + size, key, [&](float x) { return x * scale; });
        value = key;
      }
      if (value) pages.store(kernels, value, pages.value(position, head));
      for (int number = row * group; op.out && number < (row + 1) * group; ++number)
        rotate(raw_query(head_of(head, number)), op.query_gain, size, query(head, number));
    }
  }

  const kernel_set& kernels;
  const attention_op& op;
  const int size;
  const int group;

 private:
  int rows_;
  float* queries_;
};

/// Consecutive queries of one sequence. Each KV head has such a band.
struct band {
  const segment* owner;
  int first;
  int count;
  std::span<const int> chosen{};  ///< The positions that the indexer selected. Empty if attention is dense.
};

/// A softmax over some of a query's positions: their greatest score, and the sum of their weights relative to
/// it.
struct partial_softmax {
  float greatest = -std::numeric_limits<float>::infinity();
  float sum = 0;
};

/// Attends to one split of a band's positions.
class band_attention {
 public:
  band_attention(const attention& layer, const band& queries, int kv_head)
      : layer_(layer),
        kernels_(layer.kernels),
        pages_(layer.op, *queries.owner),
        band_(queries),
        kv_head_(kv_head) {
    for (int q = 0; q < band_.count; ++q)
      ends_[q] = band_.chosen.empty() ? position_of(*band_.owner, (band_.first + q) / layer.group) + 1
                                      : static_cast<int>(band_.chosen.size());
  }

  /// Writes each query's softmax and, unless that is empty, its weighted sum of values.
  void run(int split, partial_softmax* softmaxes, float* outs) {
    std::fill_n(softmaxes, band_.count, partial_softmax{});
    const int begin = hidden_from(0) / tile_positions * tile_positions, end = ends_[band_.count - 1];
    bool is_empty = true;
    for (int first = begin; first < end; first += tile_positions) {
      if (first / page_positions % attention_splits != split) continue;
      if (std::exchange(is_empty, false)) std::fill_n(outs, band_.count * layer_.size, 0.0F);
      add_tile(first, std::min(tile_positions, end - first), softmaxes, outs);
    }
  }

 private:
  /// The number of positions that have slid out of a query's window.
  int hidden_from(int q) const {
    const int window = layer_.op.shape.window;
    return window > 0 ? std::max(ends_[q] - window, 0) : 0;
  }

  void add_tile(int first, int count, partial_softmax* softmaxes, float* outs) {
    const int size = layer_.size;
    stored_heads stored{layer_.op.shape.kv, size, count};
    for (int i = 0; i < count; ++i)
      stored.heads[i] = pages_.key(band_.chosen.empty() ? first + i : band_.chosen[first + i], kv_head_);
    kernels_.load_keys(stored, tile_);
    std::fill_n(weights_, band_.count * tile_positions, 0.0F);
    kernels_.accumulate(
        {layer_.query(kv_head_, band_.first), size, tile_, weights_, band_.count, size, tile_positions});

    for (int q = 0; q < band_.count; ++q) {
      const int begin = std::clamp(hidden_from(q) - first, 0, count),
                end = std::clamp(ends_[q] - first, 0, count);
      float* weights = row_of(weights_, q, tile_positions);
      std::fill(weights, weights + begin, 0.0F);
      std::fill(weights + end, weights + count, 0.0F);
      if (begin < end) weigh(weights + begin, end - begin, softmaxes[q], row_of(outs, q, size));
    }

    for (int i = 0; i < count; ++i) stored.heads[i] += pages_.key_to_value();
    kernels_.load_values(stored, tile_);
    kernels_.accumulate({weights_, tile_positions, tile_, outs, band_.count, count, size});
  }

  /// One step of the online softmax: turns scores into weights relative to the greatest score so far.
  void weigh(float* scores, int count, partial_softmax& softmax, float* out) const {
    const float scale = layer_.op.shape.scale;
    if (const float greatest = kernels_.greatest(scores, count); greatest > softmax.greatest) {
      if (softmax.sum != 0) {
        const float shrink = std::exp((softmax.greatest - greatest) * scale);
        scale_by(out, shrink, layer_.size);
        softmax.sum *= shrink;
      }
      softmax.greatest = greatest;
    }
    softmax.sum += kernels_.exponentials(scores, count, softmax.greatest, scale, scores);
  }

  alignas(64) float tile_[tile_positions * max_head_size];
  alignas(64) float weights_[band_queries * tile_positions];
  int ends_[band_queries];  ///< How many positions each query attends to, with those before its window.

  const attention& layer_;
  const kernel_set& kernels_;
  kv_pages pages_;
  band band_;
  int kv_head_;
};

/// One query's output, to which its splits are added in order.
class query_output {
 public:
  query_output() = default;
  query_output(const attention& layer, int kv_head, int number)
      : layer_(&layer), head_(layer.head_of(kv_head, number)), out_(row_of(layer.op.out, head_, layer.size)) {
    std::fill_n(out_, layer.size, 0.0F);
  }

  void add(partial_softmax split, const float* values) {
    if (split.sum == 0) return;
    const float factor = std::exp(-std::abs(total_.greatest - split.greatest) * layer_->op.shape.scale);
    const bool leads = split.greatest > total_.greatest;
    const float old_weight = leads ? factor : 1, new_weight = leads ? 1 : factor;
    for (int i = 0, size = layer_->size; i < size; ++i)
      out_[i] = out_[i] * old_weight + values[i] * new_weight;
    total_ = {leads ? split.greatest : total_.greatest, total_.sum * old_weight + split.sum * new_weight};
  }

  void finish() const {
    const attention_op& op = layer_->op;
    const int size = layer_->size;
    const float sink =
        op.sinks ? std::exp(op.sinks[head_ % op.shape.heads] - total_.greatest * op.shape.scale) : 0;
    scale_by(out_, 1 / (total_.sum + sink), size);
    if (op.shape.gated) layer_->kernels.sigmoid_gate(layer_->raw_query(head_) + size, out_, size, out_);
  }

 private:
  const attention* layer_ = nullptr;
  int head_ = 0;
  float* out_ = nullptr;
  partial_softmax total_;
};

}  // namespace strata::detail::cpu
