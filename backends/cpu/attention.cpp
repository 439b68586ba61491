// Causal attention on the CPU, dense or over the blocks that an indexer selects.
//
// As in FlashAttention, queries that read the same keys form a band, which goes through the keys one tile at
// a time with an online softmax. Tiles start at multiples of their size and masked positions have a
// weight of exactly zero, so a query's result does not depend on which band it is in.

#include <algorithm>
#include <limits>
#include <span>

#include "cpu/backend.hpp"
#include "cpu/head_rotator.hpp"
#include "cpu/indexer.hpp"
#include "cpu/kv_pages.hpp"

namespace strata::detail::cpu {
namespace {

constexpr int band_queries = 64;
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
        queries_(op.out ? workspace_floats(rows, static_cast<std::size_t>(rows.rows) * op.shape.heads * size)
                        : nullptr) {}

  /// A query after RoPE. Those of one KV head are numbered token * group + the head's index in its group.
  float* query(int kv_head, int number) const {
    return row_of(queries_, kv_head * rows_ * group + number, size);
  }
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

/// Consecutive queries of one sequence and one KV head.
struct band {
  const segment* owner;
  int first;
  int count;
};

class band_attention {
 public:
  band_attention(const attention& layer, const band& queries, int kv_head)
      : layer_(layer),
        kernels_(layer.kernels),
        pages_(layer.op, *queries.owner),
        band_(queries),
        kv_head_(kv_head) {
    const int row = band_.first / layer.group;
    if (is_sparse(layer.op.shape.indexer, position_of(*band_.owner, row)))
      chosen_ = attended_positions(kernels_, layer.op, *band_.owner, row);
    for (int q = 0; q < band_.count; ++q) {
      const int visible = position_of(*band_.owner, (band_.first + q) / layer.group) + 1;
      softmaxes_[q] = {chosen_.empty() ? visible : static_cast<int>(chosen_.size()),
                       -std::numeric_limits<float>::infinity(), 0};
    }
    std::fill_n(outs_, band_.count * layer.size, 0.0F);
  }

  void run() {
    const int end = softmaxes_[band_.count - 1].positions;
    for (int first = hidden_from(0) / tile_positions * tile_positions; first < end; first += tile_positions)
      add_tile(first, std::min(tile_positions, end - first));
    for (int q = 0; q < band_.count; ++q) write(q);
  }

 private:
  struct online_softmax {
    int positions;  ///< The number of positions that the query attends to, with those before its window.
    float greatest, sum;
  };

  /// The number of positions that have slid out of a query's window.
  int hidden_from(int q) const {
    const int window = layer_.op.shape.window;
    return window > 0 ? std::max(softmaxes_[q].positions - window, 0) : 0;
  }

  void add_tile(int first, int count) {
    const int size = layer_.size;
    stored_heads stored{layer_.op.shape.kv, size, count};
    for (int i = 0; i < count; ++i)
      stored.heads[i] = pages_.key(chosen_.empty() ? first + i : chosen_[first + i], kv_head_);
    kernels_.load_keys(stored, tile_);
    std::fill_n(weights_, band_.count * tile_positions, 0.0F);
    kernels_.accumulate(
        {layer_.query(kv_head_, band_.first), size, tile_, weights_, band_.count, size, tile_positions});

    for (int q = 0; q < band_.count; ++q)
      weigh(q, std::clamp(hidden_from(q) - first, 0, count),
            std::clamp(softmaxes_[q].positions - first, 0, count), count);

    for (int i = 0; i < count; ++i) stored.heads[i] += pages_.key_to_value();
    kernels_.load_values(stored, tile_);
    kernels_.accumulate({weights_, tile_positions, tile_, outs_, band_.count, count, size});
  }

  /// One step of the online softmax: turns a tile's scores from `begin` up to `end` into weights relative to
  /// the greatest score so far, and zeroes the masked rest.
  void weigh(int q, int begin, int end, int count) {
    float* weights = std::fill_n(weights_ + q * tile_positions, begin, 0.0F);
    const int seen = end - begin;
    std::fill_n(weights + seen, count - end, 0.0F);
    if (seen == 0) return;
    online_softmax& softmax = softmaxes_[q];
    const float scale = layer_.op.shape.scale;
    if (const float greatest = kernels_.greatest(weights, seen); greatest > softmax.greatest) {
      const float shrink = std::exp((softmax.greatest - greatest) * scale);
      for (float& value : std::span(outs_ + q * layer_.size, layer_.size)) value *= shrink;
      softmax.sum *= shrink;
      softmax.greatest = greatest;
    }
    softmax.sum += kernels_.exponentials(weights, seen, softmax.greatest, scale, weights);
  }

  void write(int q) const {
    const int size = layer_.size, head = layer_.head_of(kv_head_, band_.first + q);
    float* out = row_of(layer_.op.out, head, size);
    const attention_op& op = layer_.op;
    const float sink =
        op.sinks ? std::exp(op.sinks[head % op.shape.heads] - softmaxes_[q].greatest * op.shape.scale) : 0;
    const float share = 1 / (softmaxes_[q].sum + sink);
    for (int i = 0; i < size; ++i) out[i] = outs_[q * size + i] * share;
    if (layer_.op.shape.gated) kernels_.sigmoid_gate(layer_.raw_query(head) + size, out, size, out);
  }

  alignas(64) float tile_[tile_positions * max_head_size];
  alignas(64) float weights_[band_queries * tile_positions];
  alignas(64) float outs_[band_queries * max_head_size];
  online_softmax softmaxes_[band_queries];

  const attention& layer_;
  const kernel_set& kernels_;
  kv_pages pages_;
  band band_;
  int kv_head_;
  std::vector<int> chosen_;  ///< The positions that the indexer selected. Empty if attention is dense.
};

/// Splits the window's queries into bands. A token with sparse attention has its own positions, so it shares
/// no band with another token.
std::vector<band> bands_of(const window& rows, const attention& layer) {
  std::vector<band> bands;
  for (const segment& owner : std::span(rows.segments, rows.segment_count)) {
    for (int row = owner.first_row; row < owner.first_row + owner.rows; ++row) {
      const bool starts =
          row == owner.first_row || is_sparse(layer.op.shape.indexer, position_of(owner, row));
      for (int head = 0; head < layer.group; ++head) {
        if ((starts && head == 0) || bands.back().count == band_queries)
          bands.push_back({&owner, row * layer.group + head, 0});
        ++bands.back().count;
      }
    }
  }
  return bands;
}

void attend(const kernel_set& kernels, thread_pool& pool, const window& rows, const attention_op& op) {
  const attention layer(kernels, rows, op);
  pool.for_each(rows.rows, [&](int row) { layer.store_token(segment_of(rows, row), row); });
  for (int s = 0; op.shape.indexer.heads > 0 && s < rows.segment_count; ++s)
    store_block_keys(op, rows.segments[s]);
  if (!op.out) return;
  const std::vector<band> bands = bands_of(rows, layer);
  const int count = static_cast<int>(bands.size());
  pool.for_each(count * op.shape.kv_heads,
                [&](int task) { band_attention(layer, bands[task % count], task / count).run(); });
}

}  // namespace

void backend::run(const window& rows, const attention_op& op) {
  const std::size_t staged_bytes = attention_op::staged_ring_bytes(op.shape, rows.kind, rows.rows);
  if (staged_bytes == 0) return attend(kernels(), pool_, rows, op);
  if (op.out) {
    window rest = rows;
    attention_op staged = op;
    staged.staged = reinterpret_cast<std::byte*>(workspace_floats(rows, staged_bytes / sizeof(float)));
    rest.workspace += staged_bytes;
    rest.workspace_size -= staged_bytes;
    attend(kernels(), pool_, rest, staged);
  }
  attention_op to_ring = op;
  to_ring.out = nullptr;
  const attention layer(kernels(), rows, to_ring);
  const int first = op.first_kept_of(rows.rows);
  pool_.for_each(rows.rows - first, [&](int index) { layer.store_token(rows.segments[0], first + index); });
}

}  // namespace strata::detail::cpu
