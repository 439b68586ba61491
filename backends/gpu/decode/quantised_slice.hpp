#pragma once

// A slice of a quantised matrix, streamed through a ring of stages in shared memory. A stage is some tiles,
// or a run of one tile's groups. The warps take its groups in turn, and then add them up in order.

#include "gpu/decode/group.hpp"
#include "gpu/decode/plan.hpp"

namespace strata::detail::gpu::decode {

template <class Visitor>
STRATA_DEVICE auto with_trait(weight_format format, Visitor visit) {
  switch (format) {
#define STRATA_CASE(name, id, count, bytes) \
  case weight_format::name:                 \
    return visit(formats::name{});
    STRATA_QUANTISED_FORMATS(STRATA_CASE)
#undef STRATA_CASE
    default:
      __builtin_unreachable();
  }
}

/// The block starts a copy of whole units of 16 bytes.
STRATA_DEVICE void start_copy(std::byte* shared, const std::byte* global, int bytes) {
  constexpr int at_once = 4, stride = 16 * product_threads;
#pragma unroll 1
  for (int at = 16 * threadIdx.x; at < bytes; at += at_once * stride) {
    std::byte* to = shared + at;
    const std::byte* from = global + at;
#pragma unroll
    for (int step = 0; step < at_once * stride; step += stride)
      if (step < bytes - at) copy_async16(to + step, from + step);
  }
}

class quantised_slice {
 public:
  STRATA_DEVICE quantised_slice(const product_plan& plan, const product& matrix, const slice& part)
      : plan_(plan), matrix_(matrix), part_(part) {}

  /// Starts copying the codebook and a ring full of stages.
  STRATA_DEVICE void fill() {
    if (matrix_.codebook_bytes > 0) {
      const auto codebook = [](auto trait) { return reinterpret_cast<const std::byte*>(trait.codebook()); };
      start_copy(shared_at(plan_.codebook_at), with_trait(matrix_.format, codebook), matrix_.codebook_bytes);
    }
#pragma unroll 1
    for (int i = 0; i < matrix_.stages && next_.row < part_.count; ++i) fetch_next();
  }

  /// The ring has been filled, and each warp has rounded its inputs.
  STRATA_DEVICE void multiply() {
    const int input = warp_ / (adding_threads / warp_size);
    float* out = matrix_.out + static_cast<std::size_t>(part_.output_row(input)) * matrix_.rows + part_.first;
    float carried = 0;
#pragma unroll 1
    for (stage now; now.row < part_.count; advance(now)) {
      await_oldest();
      with_trait(matrix_.format, [&](auto trait) { multiply_stage<decltype(trait)>(now); });
      sync_block();
      if (next_.row < part_.count) fetch_next();
      if (input < part_.inputs) add_groups(now, input, out, carried);
    }
  }

 private:
  /// So many threads add up the groups for each input.
  static constexpr int adding_threads = product_threads / batch_capacity;

  /// Where a stage starts in the slice, and its place in the ring.
  struct stage {
    int row = 0, group = 0, slot = 0;
  };

  STRATA_DEVICE void advance(stage& at) const {
    at.slot = at.slot + 1 == matrix_.stages ? 0 : at.slot + 1;
    at.group += matrix_.stage_groups;
    if (at.group < plan_.groups) return;
    at.group = 0;
    at.row += matrix_.stage_rows;
  }

  /// Copies are aligned, so weights are as misaligned in shared memory as in the matrix.
  STRATA_DEVICE int place_of(const stage& at) const {
    return plan_.stages_at + at.slot * matrix_.stage_bytes + (at.group * matrix_.group_bytes & 15);
  }
  STRATA_DEVICE int rows_of(const stage& at) const { return min(matrix_.stage_rows, part_.count - at.row); }

  STRATA_DEVICE void fetch_next() {
    const std::byte* from =
        part_.weights + (next_.row * matrix_.row_bytes + next_.group * matrix_.group_bytes);
    if (matrix_.pitch == matrix_.row_bytes && matrix_.stage_groups == plan_.groups) {
      start_copy(shared_at(place_of(next_)), from, rows_of(next_) * matrix_.row_bytes);
    } else {
      fetch_by_rows(from);
    }
    commit_copies();
    ++in_flight_;
    advance(next_);
  }

  /// A warp takes a row. The pitch leaves room for the bytes that come with it at either end.
  STRATA_DEVICE void fetch_by_rows(const std::byte* from) const {
    const int bytes = min(matrix_.stage_groups * matrix_.group_bytes,
                          matrix_.row_bytes - next_.group * matrix_.group_bytes);
    const int rows = rows_of(next_);
#pragma unroll 1
    for (int row = warp_; row < rows; row += product_warps) {
      const int place = place_of(next_) + row * matrix_.pitch, first = 16 * lane_index() - (place & 15);
      std::byte* to = shared_at(place + first);
      const std::byte* own = from + (row * matrix_.row_bytes + first);
      constexpr int at_once = 4, stride = 16 * warp_size;
#pragma unroll 1
      for (int left = bytes - first; left > 0;
           left -= at_once * stride, to += at_once * stride, own += at_once * stride) {
#pragma unroll
        for (int step = 0; step < at_once * stride; step += stride)
          if (step < left) copy_async16(to + step, own + step);
      }
    }
  }

  STRATA_DEVICE void await_oldest() {
    static_assert(most_stages == 4);
    --in_flight_;
    await_copies<3>();
    if (in_flight_ <= 2) await_copies<2>();
    if (in_flight_ <= 1) await_copies<1>();
    if (in_flight_ == 0) await_copies<0>();
    sync_block();
  }

  /// Leaves the `g` of each group at the start of shared memory: tile by tile, group by group.
  template <class Trait>
  STRATA_DEVICE void multiply_stage(const stage& at) const {
    constexpr int group_bytes = static_cast<int>(bytes_of(format_of<Trait>, group_weights));
    const int quad = lane_index() / 4, t = lane_index() % 4;
    const int tasks = (rows_of(at) + tile_rows - 1) / tile_rows * matrix_.stage_groups;
    const std::byte* weights = shared_at(place_of(at) + quad * matrix_.pitch);
    const activation_group* inputs =
        shared_at<activation_group>(plan_.inputs_at) + at.group * plan_.batch_rows;
    const activation_group *supplied = inputs + min(quad / 2, part_.inputs - 1),
                           *own = inputs + min(t, part_.inputs - 1);
    float* partials = shared_at<float>(0) + t * tile_rows + quad;
    const int columns = plan_.list.columns - at.group * group_weights;
#pragma unroll 1
    for (int task = warp_; task < tasks; task += product_warps) {
      const int tile = matrix_.by_stage_groups.divide(task), group = task - tile * matrix_.stage_groups;
      if (group * group_weights >= columns) continue;
      const std::byte* upper = weights + (tile * tile_rows * matrix_.pitch + group * group_bytes);
      const int batch = group * plan_.batch_rows;
      const group_operands operands{{upper, upper + 8 * matrix_.pitch},
                                    supplied + batch,
                                    own + batch,
                                    shared_at(plan_.codebook_at),
                                    columns - group * group_weights};
      const float2 sums = group_product<Trait>(operands).result();
      partials[task * tile_sums] = sums.x;
      partials[task * tile_sums + 8] = sums.y;
    }
  }

  /// A stage with only part of its rows has one tile, and `carried` takes each row's sum to the next.
  STRATA_DEVICE void add_groups(const stage& at, int input, float* out, float& carried) const {
    const int groups = min(matrix_.stage_groups, plan_.groups - at.group), rows = rows_of(at);
#pragma unroll 1
    for (unsigned row = threadIdx.x % adding_threads; static_cast<int>(row) < rows; row += adding_threads) {
      const float* partials = shared_at<float>(0) + row / tile_rows * matrix_.stage_groups * tile_sums +
                              input * tile_rows + row % tile_rows;
      constexpr int at_once = 5;
      float sum = at.group == 0 ? 0.0F : carried;
#pragma unroll 1
      for (int left = groups; left > 0; left -= at_once, partials += at_once * tile_sums) {
#pragma unroll
        for (int i = 0; i < at_once; ++i)
          if (i < left) sum += partials[i * tile_sums];
      }
      out[at.row + row] = carried = sum;
    }
  }

  const product_plan& plan_;
  const product& matrix_;
  slice part_;
  stage next_;  ///< The first that has not been asked for.
  int in_flight_ = 0;
  int warp_ = warp_index();
};

}  // namespace strata::detail::gpu::decode
