// The first step of attention: RMS norm, RoPE, and the write to the KV cache (or, for queries, to the
// workspace). A warp takes one head of one token.

#include "gpu/mixers/attention.hpp"

namespace strata::detail::gpu {
namespace {

constexpr int block_warps = 4;
constexpr int max_block = 8;

/// The longest segment whose tokens can write the ring of raw indexer keys without overwriting entries that
/// its first block still has to read.
constexpr int safe_rows = history_ring - max_block;

/// One head's vector, spread over a warp. Each lane holds `Count` adjacent values, or zeros past the head's
/// end.
template <int Count>
class warp_head {
 public:
  STRATA_DEVICE explicit warp_head(int size, const float* from = nullptr) : size_(size) {
    if (from && holds()) run_ = load_as<run>(from + first());
  }

  STRATA_DEVICE void add(const warp_head& other, float factor) {
#pragma unroll
    for (int i = 0; i < Count; ++i) run_.at[i] = fmaf(other.run_.at[i], factor, run_.at[i]);
  }

  STRATA_DEVICE void normalise(float epsilon) {
    float squares = 0;
#pragma unroll
    for (const float value : run_.at) squares = fmaf(value, value, squares);
    const float scale = rsqrtf(warp_sum(squares) / static_cast<float>(size_) + epsilon);
#pragma unroll
    for (float& value : run_.at) value *= scale;
  }

  STRATA_DEVICE void multiply(const warp_head& gain) {
#pragma unroll
    for (int i = 0; i < Count; ++i) run_.at[i] *= gain.run_.at[i];
  }

  STRATA_DEVICE void subtract_mean() {
    float sum = 0;
#pragma unroll
    for (const float value : run_.at) sum += value;
    const float mean = warp_sum(sum) / static_cast<float>(size_);
#pragma unroll
    for (float& value : run_.at) value = holds() ? value - mean : 0;
  }

  STRATA_DEVICE float& operator[](int i) { return run_.at[i]; }

  /// Applies RoPE. The two values of a rotated pair can be in different lanes, so they go through `room`, the
  /// warp's own shared memory. `frequency` is that of the lane's first pair, which the caller has already
  /// loaded.
  STRATA_DEVICE void apply_rope(const attention_op& op, const segment& owner, int position, float frequency,
                                float* room) {
    store_as(room + first(), run_);
    sync_warp();
    const int pairs = op.shape.rope_size / 2;
    for (int i = lane_index(); i < pairs; i += warp_size) {
      float sine, cosine;
      sincosf(
          static_cast<float>(owner.rope_steps(position, i)) * (i < warp_size ? frequency : op.frequencies[i]),
          &sine, &cosine);
      sine *= op.shape.rope_gain;
      cosine *= op.shape.rope_gain;
      float& a = room[op.shape.rope_adjacent ? 2 * i : i];
      float& b = room[op.shape.rope_adjacent ? 2 * i + 1 : i + pairs];
      const float rotated = a * cosine - b * sine;
      b = b * cosine + a * sine;
      a = rotated;
    }
    sync_warp();
    run_ = load_as<run>(room + first());
  }

  STRATA_DEVICE void store(float* to) const {
    if (holds()) store_as(to + first(), run_);
  }

  STRATA_DEVICE void store(float16* to) const {
    half_run<Count> halves;
#pragma unroll
    for (int i = 0; i < Count / 2; ++i) halves.pairs[i] = pack_f16x2(run_.at[2 * i], run_.at[2 * i + 1]);
    if (holds()) store_as(to + first(), halves);
  }

  STRATA_DEVICE void store_int8(const kv_row& to) const {
    float largest = 0;
#pragma unroll
    for (const float value : run_.at) largest = fmaxf(largest, fabsf(value));
    largest = fmaxf(largest, shuffle_xor(largest, 1));
    if constexpr (Count == 8) largest = fmaxf(largest, shuffle_xor(largest, 2));
    const activation_step step = step_for(largest);
    std::uint32_t codes[Count / 4] = {};
#pragma unroll
    for (int i = 0; i < Count; ++i)
      codes[i / 4] |= static_cast<std::uint32_t>(quantise_activation(run_.at[i], step) + 128) << i % 4 * 8;
    if (!holds()) return;
#pragma unroll
    for (int i = 0; i < Count / 4; i += 2) store_as(to.data + first() + 4 * i, uint2{codes[i], codes[i + 1]});
    if (first() % 32 == 0) to.scales()[first() / 32] = to_float16(step.scale);
  }

 private:
  struct alignas(16) run {
    float at[Count];
  };

  STRATA_DEVICE static int first() { return Count * lane_index(); }
  STRATA_DEVICE bool holds() const { return first() < size_; }

  int size_;
  run run_{};
};

/// The indexer's per-token keys before pooling and norm. Those of this window are in the operation's input,
/// and older ones are in a ring buffer in the sequence's state.
template <int Count>
class raw_keys {
 public:
  using warp_head = gpu::warp_head<Count>;

  /// With `gates`, it holds latent attention's gates for those keys, whose ring follows theirs.
  STRATA_DEVICE raw_keys(const attention_op& op, const segment& owner, bool gates = false)
      : op_(op), owner_(owner), gates_(gates) {}

  STRATA_DEVICE const float* at(int position) const {
    if (position < owner_.position) return kept(position);
    return row_at(gates_ ? op_.index_gate : op_.index_key, owner_.first_row + position - owner_.position,
                  op_.shape.indexer.head_size);
  }

  /// The mean of the keys in the block that starts at position `first`.
  STRATA_DEVICE warp_head mean(int first) const {
    const indexer_shape& indexer = op_.shape.indexer;
    const float share = 1 / static_cast<float>(indexer.block);
    warp_head sum(indexer.head_size);
    for (int done = 0; done < indexer.block; done += 4) {
      const auto key = [&](int i) {
        return warp_head(indexer.head_size, i < indexer.block ? at(first + i) : nullptr);
      };
      const warp_head keys[] = {key(done), key(done + 1), key(done + 2), key(done + 3)};
#pragma unroll
      for (const warp_head& one : keys) sum.add(one, share);
    }
    return sum;
  }

  /// Saves a token's key in the ring. Call it after the token has computed its block's key. In a long
  /// segment, later tokens would overwrite entries that the first token reads, so the first token saves them
  /// all.
  STRATA_DEVICE void keep(int position) const {
    const int end = owner_.position + owner_.rows;
    const bool alone = owner_.rows <= safe_rows;
    if (!alone && position != owner_.position) return;
    for (int p = alone ? position : max(position, end - history_ring); p < (alone ? position + 1 : end); ++p)
      warp_head(op_.shape.indexer.head_size, at(p)).store(kept(p));
  }

 private:
  STRATA_DEVICE float* kept(int position) const {
    auto* ring = reinterpret_cast<float*>(owner_.state + op_.state_offset);
    return row_at(ring, (gates_ ? history_ring : 0) + position % history_ring, op_.shape.indexer.head_size);
  }

  const attention_op& op_;
  const segment& owner_;
  bool gates_;
};

/// Latent attention's key for the block that starts at position `first`. It takes each channel's softmax
/// online.
template <int Count>
STRATA_DEVICE warp_head<Count> gated_mean(const attention_op& op, const segment& owner, int first) {
  using head = warp_head<Count>;
  const int size = op.shape.indexer.head_size;
  head sum(size), total(size), greatest(size);
#pragma unroll 1
  for (int m = 0; m < op.shape.indexer.block; ++m) {
    head key(size, raw_keys<Count>(op, owner).at(first + m));
    key.subtract_mean();
    key.normalise(op.index_epsilon);
    key.multiply(head(size, op.index_key_gain));
    key.add(head(size, op.index_key_bias), 1);
    head gate(size, raw_keys<Count>(op, owner, true).at(first + m));
    gate.add(head(size, row_at(op.index_gate_bias, m, size)), 1);
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      const float before = m == 0 ? gate[i] : greatest[i];
      greatest[i] = fmaxf(before, gate[i]);
      const float shrink = fast_exp(before - greatest[i]), weight = fast_exp(gate[i] - greatest[i]);
      sum[i] = fmaf(weight, key[i], sum[i] * shrink);
      total[i] = fmaf(total[i], shrink, weight);
    }
  }
#pragma unroll
  for (int i = 0; i < Count; ++i) sum[i] /= total[i];
  return sum;
}

/// Which of a token's heads a warp processes.
struct row_task {
  enum kind : int { key, value, index_key, index_query, query, none } what;
  int head;
};

STRATA_HOST_DEVICE int task_count(const attention_op& op, int what) {
  const attention_shape& shape = op.shape;
  if (what <= row_task::value) return shape.kv_heads;
  if (what == row_task::index_key) return shape.indexer.heads > 0;
  if (!op.out) return 0;
  return what == row_task::query ? shape.heads : shape.indexer.heads;
}

STRATA_DEVICE row_task task_at(const attention_op& op, int index) {
#pragma unroll
  for (int what = 0; what < row_task::none; ++what) {
    if (index < task_count(op, what)) return {static_cast<row_task::kind>(what), index};
    index -= task_count(op, what);
  }
  return {row_task::none, 0};
}

struct head_plan {
  int size = 0;
  const float* source = nullptr;
  const float* gain = nullptr;
  float16* query = nullptr;  ///< For a query head, its destination. Otherwise null.
};

STRATA_DEVICE head_plan plan_of(const attention_op& op, const attention_scratch& scratch, int row,
                                const row_task& task) {
  const int size = op.shape.head_size, index_size = op.shape.indexer.head_size;
  const int cell = row * task_count(op, task.what) + task.head;
  switch (task.what) {
    case row_task::key:
      return {size, row_at(op.key, cell, size), op.key_gain};
    case row_task::value:
      return {size, row_at(op.value, cell, size)};
    case row_task::index_key:
      return {index_size, nullptr, op.index_key_gain};
    case row_task::index_query:
      return {index_size, row_at(op.index_query, cell, index_size), op.index_query_gain,
              row_at(scratch.index_queries, cell, index_size)};
    case row_task::query:
      return {size, row_at(op.query, cell, op.shape.gated ? 2 * size : size), op.query_gain,
              row_at(scratch.queries, cell, size)};
    default:
      return {};
  }
}

template <int Count, bool General>
__global__ void __launch_bounds__(block_warps* warp_size)
    attention_store(window rows, attention_op op, attention_scratch scratch) {
  alignas(16) STRATA_SHARED(rooms, float[block_warps][Count * warp_size]);
  release_dependents();
  const indexer_shape& indexer = op.shape.indexer;
  const int row = blockIdx.x + (General ? scratch.first_stored : 0);
  const row_task task = task_at(op, blockIdx.y * block_warps + warp_of_thread());
  const head_plan plan = plan_of(op, scratch, row, task);
  const warp_head<Count> gain(plan.size, plan.gain);
  const float frequency = 2 * lane_index() < op.shape.rope_size ? op.frequencies[lane_index()] : 0;
  await_inputs();
  // Latent attention always runs the widest variant, so that the others need none of its code.
  const bool latent = Count > 8 && op.shape.latent;
  if (task.what == row_task::none || (latent && task.what == row_task::value)) return;

  warp_head<Count> head(plan.size, plan.source);
  const segment owner = owner_of(rows, row);
  const basic_kv_pages<General> pages(op, owner);
  int position = position_of(owner, row);
  kv_row to{reinterpret_cast<std::byte*>(plan.query), 0};
  if (task.what == row_task::index_key) {
    // A block's first token in this segment computes its key, so only the segment's first token reads the
    // ring.
    const raw_keys<Count> raw(op, owner);
    const int first = position & -indexer.block;
    if (position == max(first, owner.position) && first + indexer.block <= owner.position + owner.rows) {
      to.data = reinterpret_cast<std::byte*>(pages.block_key(first >> block_shift(indexer)));
      head = latent ? gated_mean<Count>(op, owner, first) : raw.mean(first);
    }
    raw.keep(position);
    if (latent) raw_keys<Count>(op, owner, true).keep(position);
    if (!to.data) return;
    position = first;
  } else if (!plan.query) {
    to = task.what == row_task::key ? pages.key(position, task.head) : pages.value(position, task.head);
  }

  const bool has_gain = plan.gain && !(latent && task.what == row_task::index_key);
  if (has_gain || (General && op.shape.norms_values && task.what == row_task::value))
    head.normalise(op.shape.epsilon);
  if (has_gain) head.multiply(gain);
  if (task.what != row_task::value) head.apply_rope(op, owner, position, frequency, rooms[warp_of_thread()]);
  if (task.what <= row_task::value && op.shape.kv == kv_format::int8) return head.store_int8(to);
  head.store(reinterpret_cast<float16*>(to.data));
  if (task.what == row_task::index_key && op.shape.offload.holds(position / page_positions))
    head.store(pages.own_block_key(position >> block_shift(indexer)));
}

}  // namespace

void store_rows(const stream& on, const window& rows, const attention_op& op,
                const attention_scratch& scratch) {
  int tasks = 0;
  for (int what = 0; what < row_task::none; ++what) tasks += task_count(op, what);
  const auto general = op.shape.head_size > warp_dimensions || op.shape.latent
                           ? entry_point<attention_store<16, true>>
                           : entry_point<attention_store<8, true>>;
  launch(on, is_general(op) ? general : entry_point<attention_store<8, false>>,
         dim3(rows.rows - scratch.first_stored, ceil_div(tasks, block_warps)), block_warps * warp_size, 0,
         rows, op, scratch);
}

}  // namespace strata::detail::gpu
