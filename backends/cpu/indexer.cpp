#include "cpu/indexer.hpp"

#include <algorithm>
#include <numeric>

#include "cpu/head_rotator.hpp"
#include "cpu/kv_pages.hpp"

namespace strata::detail::cpu {
namespace {

/// Ranks the blocks that one token sees.
class block_ranking {
 public:
  block_ranking(const attention_op& op, const segment& owner, int row)
      : op_(op),
        shape_(op.shape.indexer),
        pages_(op, owner),
        row_(row),
        visible_(position_of(owner, row) + 1),
        queries_(static_cast<std::size_t>(shape_.heads) * shape_.head_size),
        scores_(visible_ / shape_.block) {
    const head_rotator rotate(op, owner, visible_ - 1);
    for (int head = 0; head < shape_.heads; ++head)
      rotate(row_of(op.index_query, row * shape_.heads + head, shape_.head_size), op.index_query_gain,
             shape_.head_size, row_of(queries_.data(), head, shape_.head_size));
  }

  int row() const { return row_; }

  /// Scores the blocks of one KV page, if the token sees any of them.
  void score_page(const kernel_set& kernels, int page) {
    constexpr int most_heads = 8;
    const int page_blocks = page_positions / shape_.block, first = page * page_blocks;
    const int count = std::min(page_blocks, static_cast<int>(scores_.size()) - first);
    if (count <= 0) return;
    const auto* keys = reinterpret_cast<const std::byte*>(pages_.block_key(first));
    for (int first_head = 0; first_head < shape_.heads; first_head += most_heads) {
      const int heads = std::min(most_heads, shape_.heads - first_head);
      float matches[most_heads][page_positions];
      const std::byte* queries[most_heads];
      float* outs[most_heads];
      for (int h = 0; h < heads; ++h) {
        queries[h] =
            reinterpret_cast<const std::byte*>(row_of(queries_.data(), first_head + h, shape_.head_size));
        outs[h] = matches[h];
      }
      kernels.multiply(
          {weight_format::f16, keys, count, shape_.head_size, queries, outs, heads, false, keys});
      for (int h = 0; h < heads; ++h) {
        const float weight = op_.shape.latent ? op_.index_weights[row_ * shape_.heads + first_head + h] : 1;
        for (int i = 0; i < count; ++i) scores_[first + i] += weight * std::max(0.0F, matches[h][i]);
      }
    }
  }

  /// The positions of the best blocks, ties going to the earlier, and then those after the last whole block.
  std::vector<int> best_positions() const {
    std::vector<int> blocks(scores_.size());
    std::iota(blocks.begin(), blocks.end(), 0);
    std::nth_element(blocks.begin(), blocks.begin() + shape_.budget, blocks.end(), [&](int a, int b) {
      return scores_[a] != scores_[b] ? scores_[a] > scores_[b] : a < b;
    });
    blocks.resize(shape_.budget);
    std::ranges::sort(blocks);

    std::vector<int> positions;
    for (const int block : blocks)
      for (int i = 0; i < shape_.block; ++i) positions.push_back(block * shape_.block + i);
    for (int position = visible_ - visible_ % shape_.block; position < visible_; ++position)
      positions.push_back(position);
    return positions;
  }

 private:
  const attention_op& op_;
  indexer_shape shape_;
  kv_pages pages_;
  int row_, visible_;
  std::vector<float> queries_, scores_;
};

void layer_norm(const attention_op& op, const float* raw, float* out) {
  const int size = op.shape.indexer.head_size;
  const float mean = std::accumulate(raw, raw + size, 0.0F) / static_cast<float>(size);
  std::transform(raw, raw + size, out, [&](float value) { return value - mean; });
  normalise(out, op.index_key_gain, size, op.index_epsilon, out);
  add_scaled(out, 1, op.index_key_bias, size);
}

/// Latent attention's block keys. Each entry of its ring is a normed key, and then the key's gates with their
/// biases.
void store_gated_block_keys(const attention_op& op, const segment& owner) {
  const int size = op.shape.indexer.head_size, block = op.shape.indexer.block;
  const auto kept = [&](int position) {
    return row_of(reinterpret_cast<float*>(owner.state + op.state_offset), position % history_ring, 2 * size);
  };
  for (int row = owner.first_row; row < owner.first_row + owner.rows; ++row) {
    const int position = position_of(owner, row), first = position / block * block;
    layer_norm(op, row_of(op.index_key, row, size), kept(position));
    std::copy_n(row_of(op.index_gate, row, size), size, kept(position) + size);
    add_scaled(kept(position) + size, 1, row_of(op.index_gate_bias, position - first, size), size);
    if (position + 1 < first + block) continue;
    float key[max_head_size];
    for (int i = 0; i < size; ++i) {
      float greatest = kept(first)[size + i], sum = 0, total = 0;
      for (int p = first; p <= position; ++p) greatest = std::max(greatest, kept(p)[size + i]);
      for (int p = first; p <= position; ++p) {
        const float weight = std::exp(kept(p)[size + i] - greatest);
        sum += weight * kept(p)[i];
        total += weight;
      }
      key[i] = sum / total;
    }
    kv_pages(op, owner).store_block_key(first / block, key);
  }
}

}  // namespace

void store_block_keys(const attention_op& op, const segment& owner) {
  if (op.shape.latent) return store_gated_block_keys(op, owner);
  const auto [heads, size, block, budget] = op.shape.indexer;
  auto* ring = reinterpret_cast<float*>(owner.state + op.state_offset);
  for (int row = owner.first_row; row < owner.first_row + owner.rows; ++row) {
    const int position = position_of(owner, row);
    std::copy_n(row_of(op.index_key, row, size), size, row_of(ring, position % history_ring, size));
    if ((position + 1) % block != 0) continue;
    const int first = position + 1 - block;
    float key[max_head_size] = {};
    for (int p = first; p <= position; ++p)
      add_scaled(key, 1 / static_cast<float>(block), row_of(ring, p % history_ring, size), size);
    head_rotator(op, owner, first)(key, op.index_key_gain, size, key);
    kv_pages(op, owner).store_block_key(first / block, key);
  }
}

std::vector<std::vector<int>> attended_positions(const kernel_set& kernels, thread_pool& pool,
                                                 const attention_op& op, const window& rows, int first_row,
                                                 int end_row) {
  std::vector<block_ranking> rankings;
  int pages = 0;
  for (int row = first_row; row < end_row; ++row) {
    const segment& owner = segment_of(rows, row);
    if (!is_sparse(op.shape.indexer, position_of(owner, row))) continue;
    rankings.emplace_back(op, owner, row);
    pages = std::max(pages, position_of(owner, row) / page_positions + 1);
  }
  pool.for_each(pages, [&](int page) {
    for (block_ranking& each : rankings) each.score_page(kernels, page);
  });
  std::vector<std::vector<int>> chosen(end_row - first_row);
  pool.for_each(static_cast<int>(rankings.size()), [&](int index) {
    chosen[rankings[index].row() - first_row] = rankings[index].best_positions();
  });
  return chosen;
}

}  // namespace strata::detail::cpu
