#pragma once

// A slice of a quantised matrix. Tile by tile, each thread takes one group of one row. The tile moves on from
// shared memory to registers at once, so the next one arrives while this one is unpacked and multiplied.

#include "gpu/decode/group.hpp"
#include "gpu/decode/slice_inputs.hpp"

namespace strata::detail::gpu::decode {

#ifndef STRATA_DECODE_FORMATS
#define STRATA_DECODE_FORMATS STRATA_QUANTISED_FORMATS
#endif

template <class Visitor>
STRATA_DEVICE void with_trait(weight_format format, Visitor visit) {
  switch (format) {
#define STRATA_CASE(name, id, count, bytes) \
  case weight_format::name:                 \
    return visit(formats::name{});
    STRATA_DECODE_FORMATS(STRATA_CASE)
#undef STRATA_CASE
    default:
      __builtin_unreachable();
  }
}

/// Places in the slice are counted in bytes from the multiple of 16 at or before its start.
class quantised_slice {
 public:
  STRATA_DEVICE quantised_slice(const product_plan& plan, const product& matrix, const slice& part)
      : plan_(plan),
        matrix_(matrix),
        part_(part),
        begin_(static_cast<int>(reinterpret_cast<std::uintptr_t>(part.weights) % 16)),
        end_(begin_ + part.count * matrix.row_bytes),
        tile_bytes_(matrix.tile_rows * matrix.row_bytes),
        base_(part.weights - begin_) {}

  /// Starts reading the weights.
  STRATA_DEVICE void open() const {
    const int first_end = min(begin_ + tile_bytes_, end_);
    start_copy(shared_at(0), base_, first_end);
    prefetch_bytes(plan_, base_, first_end, min(first_end + plan_.prefetch_bytes, end_));
    if (matrix_.codebook_bytes == 0) return;
    const void* codebook = nullptr;
    with_trait(matrix_.format, [&](auto trait) { codebook = trait.codebook(); });
    start_copy(shared_at(plan_.codebook_at), codebook, matrix_.codebook_bytes);
  }

  /// The thread takes the `group`-th group of each tile's `row`-th row.
  STRATA_DEVICE void multiply(int row, int group) const {
    // The last warps have the least other work, so they add up the groups, each for one input.
    const int input = product_warps - 1 - static_cast<int>(threadIdx.x) / warp_size;
    float* out = nullptr;
    if (input < part_.inputs)
      out = matrix_.out + static_cast<std::size_t>(part_.output_row(input)) * matrix_.rows + part_.first;
    with_trait(matrix_.format, [&](auto trait) { multiply_tiles<decltype(trait)>(row, group, input, out); });
  }

 private:
  template <class Trait>
  STRATA_DEVICE void multiply_tiles(int row, int group, int input, float* out) const {
    const int own_offset = row * matrix_.row_bytes + group * stored_group<Trait>::bytes;
    const int tile_rows = matrix_.tile_rows;
    // Two sets of partial sums take turns. An odd stride keeps the lanes that add them in different banks.
    const int stride = plan_.groups | 1, set_size = plan_.batch_rows * plan_.partials_per_row;
    float* const partials = shared_at<float>(plan_.partials_at);
    int set = 0, at = begin_;
    await_copies<0>();
    sync_block();
#pragma unroll 1
    for (int left = part_.count; left > 0; left -= tile_rows, set = set_size - set) {
      const int rows = min(left, tile_rows);
      const stored_group<Trait> stored(shared_at(0), row < rows ? at % 16 + own_offset : 0);
      sync_block();
      at += tile_bytes_;
      if (at < end_) fetch_tile<Trait>(at);
      if (row < rows) multiply_group(stored, group, partials + set + row * stride + group);
      await_copies<0>();
      sync_block();
      if (out) add_groups(partials + set + input * plan_.partials_per_row, rows, out + (part_.count - left));
    }
  }

  template <class Trait>
  STRATA_DEVICE void fetch_tile(int at) const {
    const int own = static_cast<int>(threadIdx.x) * 16, first = (at & ~15) + own;
    const int last = min(at + tile_bytes_, end_), wanted = last - first;
    const std::byte* from = base_ + static_cast<unsigned>(first);
#pragma unroll
    for (int step = 0; step < stored_group<Trait>::bytes * product_threads + 16; step += 16 * product_threads)
      if (step < wanted) copy_async16(shared_at(own + step), from + step);
    commit_copies();
    prefetch_bytes(plan_, base_, at + plan_.prefetch_bytes, min(last + plan_.prefetch_bytes, end_));
  }

  template <class Trait>
  STRATA_DEVICE void multiply_group(const stored_group<Trait>& stored, int group, float* partial) const {
    const unpacked_group<Trait> weights(stored, plan_.list.columns - group * group_weights,
                                        shared_at(plan_.codebook_at));
    const activation_group* input = shared_at<activation_group>(plan_.inputs_at) + group;
    int left = part_.inputs;
#pragma unroll 1
    do {
      *partial = weights.times(*input);
      input += plan_.groups;
      partial += plan_.partials_per_row;
    } while (--left > 0);
  }

  STRATA_DEVICE void add_groups(const float* partials, int rows, float* out) const {
    constexpr int at_once = 12;
#pragma unroll 1
    for (int row = lane_index(); row < rows; row += warp_size) {
      const float* partial = partials + row * (plan_.groups | 1);
      float sum = 0;
#pragma unroll 1
      for (int left = plan_.groups; left > 0; left -= at_once, partial += at_once) {
#pragma unroll
        for (int i = 0; i < at_once; ++i) sum += i < left ? partial[i] : 0.0F;
      }
      out[row] = sum;
    }
  }

  const product_plan& plan_;
  const product& matrix_;
  slice part_;
  int begin_, end_, tile_bytes_;
  const std::byte* base_;
};

}  // namespace strata::detail::gpu::decode
