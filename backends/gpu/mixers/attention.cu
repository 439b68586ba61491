// Runs the steps of attention in order (see attention.hpp), and lays out the workspace that they share.

#include "gpu/kernels.hpp"
#include "gpu/mixers/attention.hpp"

namespace strata::detail::gpu {
namespace {

/// The indexer scores tokens in batches of about this many bytes, which a large L2 cache holds until top-k
/// has read them.
constexpr std::size_t score_batch_bytes = std::size_t{32} << 20;

/// Lays out `scratch` from the address `base`, and returns its size in bytes. The size never shrinks as
/// `rows` or `context` grow.
std::size_t lay_out(const attention_shape& shape, pass kind, int rows, int context, std::uintptr_t base,
                    attention_scratch& scratch) {
  std::size_t used = 0;
  const auto take = [&]<class T>(T*& part, std::size_t count) {
    part = reinterpret_cast<T*>(base + used);
    used += aligned(sizeof(T) * count);
  };
  const indexer_shape& indexer = shape.indexer;
  const auto row_count = static_cast<std::size_t>(rows);
  const bool selects = context > first_sparse(indexer);
  take(scratch.queries, row_count * shape.heads * shape.head_size);
  take(scratch.index_queries, row_count * indexer.heads * indexer.head_size);
  take(scratch.staged, attention_op::staged_ring_bytes(shape, kind, rows));
  if (selects) {
    scratch.peaks_offset = round_up(context / indexer.block, warp_size);
    const int stride = scratch.score_stride = scratch.peaks_offset + scratch.peaks_offset / octet_blocks;
    // All tokens of a decode window must fit in one batch, however many sequences it has.
    const std::size_t room = max(score_batch_bytes / sizeof(float), std::size_t{max_decode_rows} * stride);
    scratch.batch_rows = static_cast<int>(room / stride / warp_tile::height * warp_tile::height);
    take(scratch.choices, row_count * indexer.budget);
    take(scratch.scores, min(row_count * stride, room));
  }
  if (kind == pass::decode) {
    if (shape.offload.end > 0) {
      take(scratch.fills, row_count * indexer.budget);
      take(scratch.fill_counts, row_count);
    }
    const int visible = shape.window > 0 ? min(context, shape.window) : context;
    scratch.ranges = min(ceil_div(selects ? first_sparse(indexer) : visible, listed_tile), max_ranges);
    take(scratch.range_values, row_count * shape.heads * scratch.ranges * shape.head_size);
    take(scratch.range_sums, row_count * shape.heads * scratch.ranges);
  }
  return used;
}

void attend(const stream& on, const window& rows, const attention_op& op, const attention_scratch& scratch) {
  const indexer_shape& indexer = op.shape.indexer;
  store_rows(on, rows, op, scratch);
  if (!op.out) return;
  if (rows.context > first_sparse(indexer)) select_blocks(on, rows, op, scratch);
  if (rows.kind == pass::decode && op.shape.offload.end > 0) cache_blocks(on, rows, op, scratch);
  if (rows.kind == pass::prefill) attend_tiled(on, rows, op, scratch);
  if (rows.context > first_listed(indexer, rows.kind)) attend_listed(on, rows, op, scratch);
}

}  // namespace

void run(const stream& on, const window& rows, const attention_op& op) {
  attention_scratch scratch{};
  lay_out(op.shape, rows.kind, rows.rows, rows.context, reinterpret_cast<std::uintptr_t>(rows.workspace),
          scratch);
  if (op.shape.window == 0 || rows.kind == pass::decode) return attend(on, rows, op, scratch);
  attention_op staged = op, to_ring = op;
  staged.staged = scratch.staged;
  if (op.out) attend(on, rows, staged, scratch);
  to_ring.out = nullptr;
  scratch.first_stored = op.first_kept_of(rows.rows);
  store_rows(on, rows, to_ring, scratch);
}

std::size_t attention_workspace(const model_shape& shape, pass kind, int rows, int context) {
  attention_scratch unused{};
  return max(lay_out(shape.attention, kind, rows, context, 0, unused),
             lay_out(shape.sliding_attention, kind, rows, context, 0, unused));
}

}  // namespace strata::detail::gpu
