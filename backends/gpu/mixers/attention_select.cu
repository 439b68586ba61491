// The indexer of sparse attention. One kernel scores every complete block of positions for a batch of tokens,
// as a matmul. A second finds each token's exact top-k blocks, by radix select.

#include "gpu/mixers/attention.hpp"
#include "gpu/ordering.cuh"

namespace strata::detail::gpu {
namespace {

constexpr int score_warps = 4;
constexpr int warp_blocks = 32;  ///< KV blocks that one warp scores.
constexpr int score_rows = 64;   ///< Tokens that one thread block scores.

constexpr int max_select_threads = 1024;
constexpr int digit_bits = 11;
constexpr int bins = 1 << digit_bits;
constexpr int scan_threads = 128;
constexpr int scan_bins = bins / scan_threads;

/// A token with at least this many blocks for each one that it selects first takes the top-k of the octets'
/// peaks, and then searches only those octets.
constexpr int sieved_sparsity = 24;
constexpr int most_sieved_budget = 512;

constexpr int score_parts = warp_blocks / 8;

#ifdef STRATA_MMA

/// The indexer keys of a warp's blocks, which stay in registers. They are assigned to columns so that each
/// lane ends up with the scores of adjacent blocks.
template <int Size>
class block_keys {
  static constexpr int runs = Size / 32;

 public:
  static constexpr int unroll = 2;

  /// Blocks after `last` may not exist, so their indices are clamped to it.
  STRATA_DEVICE block_keys(const kv_pages& pages, int size, int first, int last) : size_(size) {
    first += warp_tile::gathered<warp_blocks>(lane_index() / 4);
#pragma unroll
    for (int part = 0; part < score_parts; ++part)
      load(keys_[part], pages.block_key(min(first + 2 * part, last)));
  }

  /// Adds the dot products with 16 tokens' queries. `query(r)` is the address of that of the lane's row r.
  template <class Query>
  STRATA_DEVICE void multiply(Query query, float (&products)[score_parts][4]) const {
    half_run<8> upper[runs], lower[runs];
    load(upper, query(0));
    load(lower, query(1));
#pragma unroll
    for (int run = 0; run < runs; ++run) {
#pragma unroll
      for (int part = 0; part < score_parts; ++part)
        warp_tile::multiply_runs(products[part], upper[run], lower[run], keys_[part][run]);
    }
  }

 private:
  STRATA_DEVICE void load(half_run<8> (&to)[runs], const float16* head) const {
#pragma unroll
    for (int run = 0; run < runs; ++run)
      to[run] =
          32 * run < size_ ? load_as<half_run<8>>(head + 32 * run + lane_index() % 4 * 8) : half_run<8>{};
  }

  int size_;
  half_run<8> keys_[score_parts][runs];
};

#else

/// The same, as a source for warp_tile.hpp. The keys would not fit the registers, so they are read again for
/// each query head. They lie together, since a warp's blocks are all in one page.
template <int Size>
class block_keys {
  static_assert(page_positions / 8 % warp_blocks == 0);

 public:
  static constexpr int unroll = 1;

  STRATA_DEVICE block_keys(const kv_pages& pages, int size, int first, int last)
      : keys_(pages.block_key(first)), size_(size), last_(last - first) {}

  template <class Query>
  STRATA_DEVICE void multiply(Query query, float (&products)[score_parts][4]) const {
    warp_tile::add_dot_products<Size>(products, query, *this, size_);
  }

  template <int Count>
  STRATA_DEVICE half_run<Count> read(int column, int first) const {
    const int block = min(warp_tile::gathered<warp_blocks>(column), last_);
    return load_as<half_run<Count>>(keys_ + block * size_ + min(first, size_ - Count));
  }

 private:
  const float16* keys_;
  int size_, last_;
};

#endif

/// Maps a score of either sign to a positive float, in the same order but for its last bit.
STRATA_DEVICE float made_positive(float score) {
  return bits_as<float>(ordinal_of(fminf(score, 1e30F)) >> 1);
}

/// Writes a lane's scores of one token, for the blocks from `first`, and their octets' peaks. The token sees
/// `seen` of these blocks. Nothing is written unless it `exists`.
template <int Count>
STRATA_DEVICE void write_scores(const float (&scores)[Count], float* to, int peaks_offset, int first,
                                int seen, bool exists) {
  constexpr int run = Count < octet_blocks ? Count : octet_blocks;
  static_assert(2 * run >= octet_blocks, "at most two lanes share an octet");
#pragma unroll
  for (int start = 0; start < Count; start += run) {
    float peak = 0;
#pragma unroll
    for (int i = start; i < start + run; ++i) peak = i < seen ? fmaxf(peak, scores[i]) : peak;
    if constexpr (run < octet_blocks) peak = fmaxf(peak, shuffle_xor(peak, warp_tile::lane_stride));
    if (!exists) continue;
    if (run == octet_blocks || first % octet_blocks == 0)
      to[peaks_offset + (first + start) / octet_blocks] = peak;
#pragma unroll
    for (int i = start; i < start + run; i += 4)
      store_as(to + first + i, float4{scores[i], scores[i + 1], scores[i + 2], scores[i + 3]});
  }
}

/// A block's score is the sum over the indexer's heads of ReLU(query . key), times the query's weight if
/// `Weighted`.
template <int Size, bool Weighted>
__global__ void __launch_bounds__(score_warps* warp_size)
    attention_score(window rows, attention_op op, attention_scratch scratch, int batch) {
  release_dependents();
  await_inputs();
  const indexer_shape& indexer = op.shape.indexer;
  const segment owner = rows.segments[blockIdx.z];
  const int first_row = owner.first_row + batch + blockIdx.y * score_rows;
  const int last_row =
      min(min(first_row + score_rows, batch + scratch.batch_rows), owner.first_row + owner.rows) - 1;
  const int blocks = (position_of(owner, last_row) + 1) >> block_shift(indexer);
  const int first_block = (blockIdx.x * score_warps + warp_of_thread()) * warp_blocks;
  if (last_row < first_row || blocks <= indexer.budget || first_block >= blocks) return;

  using warp_tile::at, warp_tile::lane_rows;
  constexpr int columns = warp_blocks / warp_tile::row_lanes;
  const block_keys<Size> keys(kv_pages(op, owner), indexer.head_size, first_block, blocks - 1);
  for (int top = first_row; top <= last_row; top += warp_tile::height) {
    float scores[lane_rows][columns] = {};
#pragma unroll block_keys < Size> ::unroll
    for (int head = 0; head < indexer.heads; ++head) {
      const auto cell = [&](int r) {
        return min(top + warp_tile::own_row(r), last_row) * indexer.heads + head;
      };
      float weights[lane_rows], products[score_parts][4] = {};
#pragma unroll
      for (int r = 0; r < lane_rows; ++r) weights[r] = Weighted ? op.index_weights[cell(r)] : 1.0F;
      keys.multiply([&](int r) { return row_at(scratch.index_queries, cell(r), indexer.head_size); },
                    products);
#pragma unroll
      for (int r = 0; r < lane_rows; ++r) {
#pragma unroll
        for (int c = 0; c < columns; ++c) scores[r][c] += fmaxf(at(products, r, c), 0) * weights[r];
      }
    }
#pragma unroll
    for (int r = 0; r < lane_rows; ++r) {
      const int row = top + warp_tile::own_row(r), first = first_block + warp_tile::place_in_row() * columns;
      if constexpr (Weighted) {
#pragma unroll
        for (float& score : scores[r]) score = made_positive(score);
      }
      write_scores(scores[r], row_at(scratch.scores, min(row, last_row) - batch, scratch.score_stride),
                   scratch.peaks_offset, first,
                   ((position_of(owner, row) + 1) >> block_shift(indexer)) - first, row <= last_row);
    }
  }
}

/// The inclusive prefix sum of `value` over the warp's lanes.
STRATA_DEVICE int sum_through_lane(int value) {
#pragma unroll
  for (int apart = 1; apart < warp_size; apart *= 2) {
    const int before = shuffle(value, max(lane_index() - apart, 0));
    if (lane_index() >= apart) value += before;
  }
  return value;
}

/// One token's block scores, of which each warp takes a contiguous range. Scores are never negative, so their
/// bits can be compared as integers.
class score_row {
 public:
  static constexpr int absent = -1;

  struct alignas(16) four {
    int at[4];
  };

  /// If `octets` is not null, the row consists of only the octets that it lists.
  STRATA_DEVICE score_row(const float* scores, int count, const std::int32_t* octets = nullptr)
      : scores_(scores), octets_(octets), count_(count) {
    const int stretch = ceil_div(count, 4 * static_cast<int>(blockDim.x)) * step;
    first_ = warp_of_thread() * stretch;
    end_ = min(first_ + stretch, count);
  }

  STRATA_DEVICE int size() const { return count_; }
  STRATA_DEVICE int block_at(unsigned index) const {
    return static_cast<int>(octets_ ? octets_[index / octet_blocks] * octet_blocks + index % octet_blocks
                                    : index);
  }

  /// Calls `visit(index, scores)` with four scores per lane, in ascending order. All lanes of the warp call
  /// it together, and scores past the end are `absent`.
  template <class Visit>
  STRATA_DEVICE void each(const Visit& visit) const {
    for (int base = first_; base < end_; base += in_flight * step) {
      four scores[in_flight];
#pragma unroll
      for (int i = 0; i < in_flight; ++i) scores[i] = load(base + i * step + 4 * lane_index());
#pragma unroll
      for (int i = 0; i < in_flight; ++i) {
        if (base + i * step >= end_) break;
        const int index = base + i * step + 4 * lane_index();
        if (base + (i + 1) * step > count_) {
#pragma unroll
          for (int j = 0; j < 4; ++j)
            if (index + j >= count_) scores[i].at[j] = absent;
        }
        visit(index, scores[i]);
      }
    }
  }

 private:
  static constexpr int step = 4 * warp_size, in_flight = 4;

  STRATA_DEVICE four load(int index) const {
    return index < end_ ? load_as<four>(scores_ + block_at(index)) : four{};
  }

  const float* scores_;
  const std::int32_t* octets_;
  int count_, first_, end_;
};

/// A top-k cut-off: it selects all scores above `score`, and the first `ties` scores that equal it.
struct threshold {
  int score;
  int ties;
};

struct alignas(16) select_shared {
  /// The radix histogram, by descending digit, with a row for each thread that scans it. The padding avoids
  /// bank conflicts.
  int histogram[scan_threads][scan_bins + 4];
  int warp_totals[2][max_select_threads / warp_size];
  threshold found;
  std::int32_t octets[most_sieved_budget];

  STRATA_DEVICE int& bin(unsigned index) { return histogram[index / scan_bins][index % scan_bins]; }

  /// Reads this scanning thread's row of the histogram into `counts`, and clears it.
  STRATA_DEVICE void drain(score_row::four (&counts)[scan_bins / 4]) {
#pragma unroll
    for (int i = 0; i < scan_bins / 4; ++i)
      counts[i] = load_as<score_row::four>(&histogram[threadIdx.x][4 * i]);
    clear();
  }
  STRATA_DEVICE void clear() {
#pragma unroll
    for (int i = 0; i < scan_bins; i += 4) store_as(&histogram[threadIdx.x][i], score_row::four{});
  }
};

/// The sum of `totals` over the warps before this one.
STRATA_DEVICE int sum_before_warp(const int* totals) {
  return warp_sum(lane_index() < warp_of_thread() ? totals[lane_index()] : 0);
}

/// One pass of radix select: finds the cut-off's digit at bit `shift`, among the scores that match `known`
/// from bit `known_from` up. If all scores with that digit are selected, the result has no ties and is final.
STRATA_DEVICE threshold narrow(const score_row& row, threshold known, int known_from, int shift,
                               select_shared& room) {
  row.each([&](int, const score_row::four& scores) {
#pragma unroll
    for (const int score : scores.at)
      if ((score ^ known.score) >> known_from == 0) atomic_add(&room.bin(~(score >> shift) & (bins - 1)), 1);
  });
  sync_block();

  const bool scans = threadIdx.x < scan_threads;
  score_row::four counts[scan_bins / 4];
  int wanted = known.ties;
  if (scans) {
    room.drain(counts);
    int own = 0;
#pragma unroll
    for (int i = 0; i < scan_bins; ++i) own += counts[i / 4].at[i % 4];
    const int through = sum_through_lane(own);
    if (lane_index() == warp_size - 1) room.warp_totals[0][warp_of_thread()] = through;
    wanted -= through - own;
  }
  sync_block();
  if (scans) {
    wanted -= sum_before_warp(room.warp_totals[0]);
    int digit = bins - 1 - static_cast<int>(threadIdx.x) * scan_bins, ties = 0, spare = -1;
#pragma unroll
    for (int i = 0; i < scan_bins; ++i) {
      const int count = counts[i / 4].at[i % 4];
      if (wanted > 0) {
        ties = wanted;
        spare = count - wanted;
      }
      wanted -= count;
      digit -= wanted > 0;
    }
    const int score = known.score | (digit & (bins - 1)) << shift;
    if (spare >= 0) room.found = spare == 0 && score > 0 ? threshold{score - 1, 0} : threshold{score, ties};
  }
  sync_block();
  return room.found;
}

/// Two counts in one word: of the four scores, those above the threshold in the low 16 bits, and those equal
/// to it in the high 16.
STRATA_DEVICE int tally(const score_row::four& scores, int threshold) {
  int sum = 0;
#pragma unroll
  for (const int score : scores.at) sum += score > threshold ? 1 : score == threshold ? 1 << 16 : 0;
  return sum;
}

/// Writes the blocks that pass `limit`: as an ascending list of indices, or as a flag byte for each block.
STRATA_DEVICE void write_choices(const score_row& row, threshold limit, bool as_list, std::int32_t* choices,
                                 select_shared& room) {
  int above = 0, equal = 0;
  const auto advance = [&](int sum) {
    above += sum & 0xFFFF;
    equal += sum >> 16;
  };
  row.each([&](int, const score_row::four& scores) { advance(tally(scores, limit.score)); });
  above = warp_sum(above);
  equal = warp_sum(equal);
  if (lane_index() == 0) {
    room.warp_totals[0][warp_of_thread()] = above;
    room.warp_totals[1][warp_of_thread()] = equal;
  }
  sync_block();
  above = sum_before_warp(room.warp_totals[0]);
  equal = sum_before_warp(room.warp_totals[1]);

  row.each([&](int index, const score_row::four& scores) {
    const int own = tally(scores, limit.score);
    const int through = sum_through_lane(own);
    int ties = equal + ((through - own) >> 16);
    int place = above + ((through - own) & 0xFFFF) + min(ties, limit.ties);
    std::int32_t flags = 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (scores.at[i] < limit.score || (scores.at[i] == limit.score && ties++ >= limit.ties)) continue;
      flags |= 1 << 8 * i;
      if (as_list) choices[place++] = row.block_at(index + i);
    }
    if (!as_list && index < row.size()) choices[index / 4] = flags;
    advance(shuffle(through, warp_size - 1));
  });
}

/// Selects the `budget` blocks with the highest scores. Ties go to the earlier block.
STRATA_DEVICE void choose(const score_row& row, int budget, bool as_list, std::int32_t* choices,
                          select_shared& room) {
  threshold limit{0, budget};
  for (int known_from = 31; known_from > 0 && limit.ties > 0; known_from -= digit_bits)
    limit = narrow(row, limit, known_from, max(known_from - digit_bits, 0), room);
  write_choices(row, limit, as_list, choices, room);
}

/// Top-k over the block scores, with one thread block for each token.
__global__ void __launch_bounds__(max_select_threads)
    attention_select(window rows, indexer_shape indexer, attention_scratch scratch, int batch) {
  STRATA_SHARED(room, select_shared);
  release_dependents();
  if (threadIdx.x < scan_threads) room.clear();
  sync_block();
  await_inputs();
  const int row = batch + blockIdx.x;
  const int position = position_of(owner_of(rows, row), row);
  if (position < first_sparse(indexer)) return;
  const int blocks = (position + 1) >> block_shift(indexer);
  const int budget = indexer.budget;
  const float* scores = row_at(scratch.scores, blockIdx.x, scratch.score_stride);
  std::int32_t* choices = row_at(scratch.choices, row, budget);
  if (blocks < sieved_sparsity * budget || budget > most_sieved_budget)
    return choose({scores, blocks}, budget, position >= first_listed(indexer, rows.kind), choices, room);

  // The top blocks all lie in the `budget` octets with the highest peaks: any other loses to each such peak.
  choose({scores + scratch.peaks_offset, ceil_div(blocks, octet_blocks)}, budget, true, room.octets, room);
  sync_block();
  const int in_last = min(blocks - room.octets[budget - 1] * octet_blocks, octet_blocks);
  choose({scores, (budget - 1) * octet_blocks + in_last, room.octets}, budget, true, choices, room);
}

/// The thread block size for top-k. Many tokens fill the GPU by themselves; a few need large blocks to do so.
int select_threads(int rows, int blocks) {
  const int scores_each = rows > 256 ? 16 : 4;
  int threads = scan_threads;
  while (threads < max_select_threads && threads * scores_each < blocks) threads *= 2;
  return threads;
}

}  // namespace

void select_blocks(const stream& on, const window& rows, const attention_op& op,
                   const attention_scratch& scratch) {
  const indexer_shape& indexer = op.shape.indexer;
  const int blocks = rows.context / indexer.block;
  const auto unweighted = indexer.head_size <= 128 ? entry_point<attention_score<128, false>>
                                                   : entry_point<attention_score<warp_dimensions, false>>;
  for (int batch = 0; batch < rows.rows; batch += scratch.batch_rows) {
    const int count = min(scratch.batch_rows, rows.rows - batch);
    launch(on, op.shape.latent ? entry_point<attention_score<128, true>> : unweighted,
           dim3(ceil_div(blocks, score_warps * warp_blocks), ceil_div(count, score_rows), rows.segment_count),
           score_warps * warp_size, 0, rows, op, scratch, batch);
    launch(on, entry_point<attention_select>, count, select_threads(count, blocks), 0, rows, indexer, scratch,
           batch);
  }
}

}  // namespace strata::detail::gpu
