#include "cpu/indexer.hpp"

#include <algorithm>
#include <numeric>

#include "cpu/head_rotator.hpp"
#include "cpu/kv_pages.hpp"

namespace strata::detail::cpu {
namespace {

std::vector<float> block_scores(const kernel_set& kernels, const attention_op& op, const segment& owner,
                                int row, int blocks) {
  const auto [heads, size, block, budget] = op.shape.indexer;
  const kv_pages pages(op, owner);
  const head_rotator rotate(op, owner, position_of(owner, row));
  std::vector<float> queries(heads * size);
  for (int head = 0; head < heads; ++head)
    rotate(row_of(op.index_query, row * heads + head, size), op.index_query_gain, size,
           &queries[head * size]);

  std::vector<float> scores(blocks);
  const int page_blocks = page_positions / block;
  for (int first = 0; first < blocks; first += page_blocks) {
    const int count = std::min(page_blocks, blocks - first);
    const auto* keys = reinterpret_cast<const std::byte*>(pages.block_key(first));
    for (int head = 0; head < heads; ++head) {
      const auto* query = reinterpret_cast<const std::byte*>(&queries[head * size]);
      float matches[page_positions];
      float* out = matches;
      kernels.multiply({weight_format::f16, keys, count, size, &query, &out, 1, false, keys});
      const float weight = op.shape.latent ? op.index_weights[row * heads + head] : 1;
      for (int i = 0; i < count; ++i) scores[first + i] += weight * std::max(0.0F, matches[i]);
    }
  }
  return scores;
}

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

std::vector<int> attended_positions(const kernel_set& kernels, const attention_op& op, const segment& owner,
                                    int row) {
  const indexer_shape& indexer = op.shape.indexer;
  const int visible = position_of(owner, row) + 1;
  std::vector<int> blocks(visible / indexer.block);
  const std::vector<float> scores = block_scores(kernels, op, owner, row, static_cast<int>(blocks.size()));
  std::iota(blocks.begin(), blocks.end(), 0);
  std::nth_element(blocks.begin(), blocks.begin() + indexer.budget, blocks.end(),
                   [&](int a, int b) { return scores[a] != scores[b] ? scores[a] > scores[b] : a < b; });
  blocks.resize(indexer.budget);
  std::sort(blocks.begin(), blocks.end());

  std::vector<int> positions;
  for (const int block : blocks)
    for (int i = 0; i < indexer.block; ++i) positions.push_back(block * indexer.block + i);
  for (int position = visible - visible % indexer.block; position < visible; ++position)
    positions.push_back(position);
  return positions;
}

}  // namespace strata::detail::cpu
