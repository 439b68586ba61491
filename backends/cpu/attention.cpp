// Causal attention on the CPU, dense or over the blocks that an indexer selects. This file shares it among
// the threads.

#include <algorithm>
#include <span>

#include "cpu/band_attention.hpp"
#include "cpu/indexer.hpp"

namespace strata::detail::cpu {
namespace {

/// Divides the window's queries into bands. A token with sparse attention has its own positions, so it shares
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

/// Prefill has many bands, so a task takes all the splits of one.
void attend_by_bands(const attention& layer, thread_pool& pool, std::span<const band> bands) {
  const int count = static_cast<int>(bands.size());
  pool.for_each(count * layer.op.shape.kv_heads, [&](int task) {
    const band& queries = bands[task % count];
    query_output outputs[band_queries];
    for (int q = 0; q < queries.count; ++q) outputs[q] = {layer, task / count, queries.first + q};
    band_attention splits(layer, queries, task / count);
    partial_softmax softmaxes[band_queries];
    alignas(64) float outs[band_queries * max_head_size];
    for (int split = 0; split < attention_splits; ++split) {
      splits.run(split, softmaxes, outs);
      for (int q = 0; q < queries.count; ++q) outputs[q].add(softmaxes[q], row_of(outs, q, layer.size));
    }
    for (int q = 0; q < queries.count; ++q) outputs[q].finish();
  });
}

/// Decode may have fewer bands than there are threads, so each split is a task.
void attend_by_splits(const attention& layer, thread_pool& pool, std::span<const band> bands) {
  const int count = static_cast<int>(bands.size()), kv_heads = layer.op.shape.kv_heads;
  const int first = bands.front().first, queries = bands.back().first + bands.back().count - first;
  const auto index = [&](int kv_head, int split, int number) {
    return (kv_head * attention_splits + split) * queries + number - first;
  };
  std::vector<partial_softmax> softmaxes(static_cast<std::size_t>(kv_heads) * attention_splits * queries);
  pool.for_each(kv_heads * attention_splits * count, [&](int task) {
    const band& own = bands[task % count];
    const int split = task / count % attention_splits, kv_head = task / count / attention_splits;
    const int at = index(kv_head, split, own.first);
    band_attention(layer, own, kv_head).run(split, &softmaxes[at], layer.split_output(at));
  });
  pool.for_each(kv_heads * queries, [&](int task) {
    const int kv_head = task / queries, number = first + task % queries;
    query_output output(layer, kv_head, number);
    for (int split = 0; split < attention_splits; ++split) {
      const int at = index(kv_head, split, number);
      output.add(softmaxes[at], layer.split_output(at));
    }
    output.finish();
  });
}

void attend(const kernel_set& kernels, thread_pool& pool, const window& rows, const attention_op& op) {
  const attention layer(kernels, rows, op);
  pool.for_each(rows.rows, [&](int row) { layer.store_token(segment_of(rows, row), row); });
  for (int s = 0; op.shape.indexer.heads > 0 && s < rows.segment_count; ++s)
    store_block_keys(op, rows.segments[s]);
  if (!op.out) return;

  std::vector<band> bands = bands_of(rows, layer);
  // The indexer's scores are large, so sparse attention takes a few bands for each thread at a time.
  const std::size_t most =
      op.shape.indexer.heads > 0 ? 8 * static_cast<std::size_t>(pool.size()) : bands.size();
  for (std::size_t first = 0; first < bands.size(); first += most) {
    const std::span<band> some = std::span(bands).subspan(first, std::min(most, bands.size() - first));
    const int first_row = some.front().first / layer.group, last_row = some.back().first / layer.group;
    const std::vector<std::vector<int>> chosen =
        attended_positions(kernels, pool, op, rows, first_row, last_row + 1);
    for (band& each : some) each.chosen = chosen[each.first / layer.group - first_row];
    (rows.kind == pass::decode ? attend_by_splits : attend_by_bands)(layer, pool, some);
  }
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
