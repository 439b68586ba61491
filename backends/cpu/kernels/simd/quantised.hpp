#pragma once

// Matmul with quantised weights. Each span of a tile (here, the weights that share one scale) is decoded into
// registers once, and then multiplied by every input.

#include <type_traits>

#include "cpu/kernels/kernels.hpp"
#include "cpu/kernels/simd/by_rows.hpp"
#include "cpu/kernels/simd/byte_dot.hpp"
#include "cpu/kernels/simd/grids.hpp"
#include "cpu/kernels/simd/k_quants.hpp"
#include "cpu/kernels/simd/prefetch_cursor.hpp"
#include "cpu/kernels/simd/small_blocks.hpp"
#include "strata/quant/arithmetic.hpp"

namespace strata::detail::cpu::STRATA_SIMD {

/// Quantises one block of activations to int8. For each span it also stores, in `sums`, the sum of the span's
/// codes times `sum_factor`. Formats with minimums need that sum itself; the others use it to cancel the bias
/// that the decoder adds to the weights.
template <int Weights, int Span>
STRATA_INLINE void prepare_block(const float* values, int sum_factor, input_piece* out) {
  floats largest{};
  for (int i = 0; i < Weights; i += lanes)
    largest = greater(largest, floats(load<words>(values + i) & 0x7FFFFFFF));
  const activation_step step = step_for(greatest_of(largest));

  for (int first = 0; first < Weights; first += Span) {
    __m128i sums{};
    STRATA_UNROLL
    for (int at = first; at < first + Span; at += 16) {
      ints rounded[16 / lanes];
      STRATA_UNROLL
      for (int i = 0; i < 16 / lanes; ++i)
        rounded[i] = ints(words(load<floats>(values + at + i * lanes) * step.inverse + rounding_shift) -
                          words(splat(rounding_shift)));
      __m128i codes = narrow_to_bytes(rounded);
      if constexpr (Span == formats::q2_0::weights)
        codes = _mm_shuffle_epi8(codes, _mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15));
      store(out[at / 32].codes + at % 32, codes);
      sums += _mm_sad_epu8(codes ^ _mm_set1_epi8(-128), __m128i{});
    }
    out[first / 32].sums[first / 16 % 2] = sum_factor * static_cast<int>(sums[0] + sums[1] - 128 * Span);
  }
  out->scale = step.scale;
}

template <int Weights, int Span>
[[gnu::noinline]] void prepare_blocks(const float* values, int count, int sum_factor, input_piece* out) {
  for (int first = 0; first < count; first += Weights)
    prepare_block<Weights, Span>(values + first, sum_factor, out + first / 32);
}

template <class Format>
void prepare_quantised(const float* values, int count, std::byte* out) {
  static_assert(!Format::has_minimums || decoder<Format>::bias == 0);
  prepare_blocks<Format::weights, span_of<Format>>(
      values, count, Format::has_minimums ? 1 : -decoder<Format>::bias, reinterpret_cast<input_piece*>(out));
}

/// The accumulators of a tile, with one entry for each input. With a `Capacity` of 1 they stay in registers.
template <class Format, int Capacity>
struct running_sums {
  using block_sums = std::conditional_t<std::is_same_v<typename Format::block_sum, float>, floats, ints>;

  block_sums products[Capacity];  ///< With `minimums`, sums over the spans of the current block.
  ints minimums[Capacity];
  floats groups[Capacity], totals[Capacity];
};

/// Receives the codes that a decoder unpacks from one tile of weight rows, multiplies them by each input, and
/// accumulates the results in the order that quant/arithmetic.hpp prescribes.
template <class Format, int Capacity>
class tile_sums {
 public:
  STRATA_INLINE tile_sums(const matmul_job& job, running_sums<Format, Capacity>& state,
                          std::uintptr_t prefetch)
      : state_(state), inputs_(job.inputs), count_(job.input_count), prefetch_(prefetch) {
    for (int i = 0; i < count(); ++i) {
      state_.totals[i] = state_.groups[i] = floats{};
      if constexpr (Format::has_sub_scales) clear_block(i);
    }
  }

  STRATA_INLINE void add_block(auto code, floats scale, floats min_scale = floats{}) {
    const std::size_t piece = position_ / 32;
    for_each_input(code, [&](int i, ints products, ints sum) STRATA_INLINE_LAMBDA {
      accumulate(i, piece, to_floats(products), scale, sum, min_scale);
    });
  }

  STRATA_INLINE void add_span(auto code, ints scale, [[maybe_unused]] ints minimum = ints{}) {
    for_each_input(code, [&](int i, ints products, [[maybe_unused]] ints sum) STRATA_INLINE_LAMBDA {
      state_.products[i] += products * scale;
      // A 16-bit multiply-add can stand in for a 32-bit multiply here: both factors fit in 16 bits, and the
      // upper half of `minimum` is zero.
      if constexpr (Format::has_minimums)
        state_.minimums[i] += ints(STRATA_WIDE(madd_epi16)(native(sum), native(minimum)));
    });
  }

  /// The same for a format whose `block_sum` is a float.
  STRATA_INLINE void add_float_span(auto code, floats scale) {
    for_each_input(code, [&](int i, ints products, ints /*sum*/) STRATA_INLINE_LAMBDA {
      state_.products[i] = fused(to_floats(products), scale, state_.products[i]);
    });
  }

  /// For a decoder that computes a block's integer dot products itself (by_rows.hpp): returns the arguments
  /// for that, and advances to the next block.
  STRATA_INLINE block_dot_job next_block() {
    const block_dot_job job{inputs_, count(), position_ / 32, state_.products, prefetch_};
    position_ += Format::weights;
    prefetch_ += lanes * tile<Format>::block_bytes;
    return job;
  }

  STRATA_INLINE void end_block(floats scale, floats min_scale = floats{}) {
    for (int i = 0; i < count(); ++i) {
      accumulate(i, (position_ - Format::weights) / 32, __builtin_convertvector(state_.products[i], floats),
                 scale, state_.minimums[i], min_scale);
      clear_block(i);
    }
  }

  STRATA_INLINE void end_group() {
    for (int i = 0; i < count(); ++i) {
      state_.totals[i] += state_.groups[i];
      state_.groups[i] = floats{};
    }
  }

  STRATA_INLINE void write(float* const* outputs, int first_row, int rows) const {
    for (int i = 0; i < count(); ++i) store_some(outputs[i] + first_row, state_.totals[i], rows);
  }

 private:
  static constexpr int span = span_of<Format>;
  using dot = byte_dot<decoder<Format>::largest, span / 4>;

  STRATA_INLINE void clear_block(int i) {
    state_.products[i] = typename running_sums<Format, Capacity>::block_sums{};
    state_.minimums[i] = ints{};
  }

  STRATA_INLINE int count() const { return Capacity == 1 ? 1 : count_; }
  STRATA_INLINE const input_piece* input(int i) const {
    return reinterpret_cast<const input_piece*>(inputs_[i]);
  }

  /// For each input i, calls use(i, dot products of the next span with input i, that input's `sums` entry).
  /// Then it advances to the following span.
  STRATA_INLINE void for_each_input(auto code, auto use) {
    prefetch_next<ceil_div(lanes * tile<Format>::block_bytes * span, Format::weights)>(prefetch_);
    if constexpr (Capacity == 1) {
      dot_inputs<1>(0, [&](int word) STRATA_INLINE_LAMBDA { return dot::operand_of(code(word)); }, use);
    } else {
      typename dot::operand operands[span / 4];
      STRATA_UNROLL
      for (int word = 0; word < span / 4; ++word) operands[word] = dot::operand_of(code(word));
      dot_inputs_from<dot::batch>(0, [&](int word) STRATA_INLINE_LAMBDA { return operands[word]; }, use);
    }
    position_ += span;
  }

  /// Processes the inputs from `first` on, `Inputs` at a time, and the remainder in successively halved
  /// batches.
  template <int Inputs>
  STRATA_INLINE void dot_inputs_from(int first, auto operands, auto use) const {
    if constexpr (Inputs == dot::batch) {
      for (; first + Inputs <= count(); first += Inputs) dot_inputs<Inputs>(first, operands, use);
    } else if (first + Inputs <= count()) {
      dot_inputs<Inputs>(first, operands, use);
      first += Inputs;
    }
    if constexpr (Inputs > 1) dot_inputs_from<Inputs / 2>(first, operands, use);
  }

  template <int Inputs>
  STRATA_INLINE void dot_inputs(int first, auto operands, auto use) const {
    const std::size_t half = span == 16 ? position_ / 16 % 2 : 0;
    const input_piece* pieces[Inputs];
    ints products[Inputs];
    STRATA_UNROLL
    for (int i = 0; i < Inputs; ++i) {
      pieces[i] = input(first + i) + position_ / 32;
      products[i] = Format::has_minimums ? ints{} : splat(pieces[i]->sums[half]);
    }
    dot::add(products, operands, [&](int i, int word) STRATA_INLINE_LAMBDA {
      return splat(load<std::int32_t>(pieces[i][word / 8].codes + 16 * half + word % 8 * 4));
    });
    STRATA_UNROLL
    for (int i = 0; i < Inputs; ++i) use(first + i, products[i], splat(pieces[i]->sums[half]));
  }

  STRATA_INLINE void accumulate(int i, std::size_t piece, floats products, floats scale, ints minimums,
                                floats min_scale) {
    const float input_scale = input(i)[piece].scale;
    floats group = fused(products, scale * input_scale, state_.groups[i]);
    if constexpr (Format::has_minimums) group = fused(-to_floats(minimums), min_scale * input_scale, group);
    state_.groups[i] = group;
  }

  running_sums<Format, Capacity>& state_;
  const std::byte* const* inputs_;
  int count_;
  std::uintptr_t prefetch_;
  std::size_t position_ = 0;  ///< The next span's first column.
};

/// Copies `bytes` bytes from each of fewer than `lanes` rows into `to`, and repeats the last row to fill a
/// whole tile, so that the kernel never reads past the weights.
[[gnu::noinline]] inline void pad_rows(const std::byte* from, std::size_t stride, int rows, std::size_t bytes,
                                       std::byte* to) {
  for (int row = 0; row < lanes; ++row)
    std::memcpy(to + row * bytes, from + lesser(row, rows - 1) * stride, bytes);
}

template <class Format, class Decoder, int Capacity>
[[gnu::noinline]] void multiply_tiles(const matmul_job& job) {
  constexpr std::size_t block_bytes = tile<Format>::block_bytes,
                        group_bytes = group_weights / Format::weights * block_bytes;
  const std::size_t row_bytes = job.columns / Format::weights * block_bytes;
  const prefetch_cursor ahead(job, row_bytes, lanes);
  std::byte padded[lanes * group_bytes];
  running_sums<Format, Capacity> state;

  for (int row = 0; row < job.rows; row += lanes) {
    const int rows = job.rows - row;
    for (int i = 0; i < job.input_count; ++i) __builtin_prefetch(job.outputs[i] + row, 1);
    tile_sums<Format, Capacity> sums(job, state, ahead.from(row));
    for (std::size_t first = 0; first < row_bytes; first += group_bytes) {
      const std::size_t bytes = lesser(group_bytes, row_bytes - first);
      tile<Format> blocks{job.weights + row * row_bytes + first, row_bytes};
      if (rows < lanes) [[unlikely]] {
        pad_rows(blocks.first_row, row_bytes, rows, bytes, padded);
        blocks = {padded, bytes};
      }
      for (const std::byte* end = blocks.first_row + bytes; blocks.first_row != end;
           blocks.first_row += block_bytes)
        Decoder::run(blocks, sums);
      sums.end_group();
    }
    sums.write(job.outputs, row, rows);
  }
}

template <class Format>
void multiply_quantised(const matmul_job& job) {
  using few = decoder_for_few<Format>;
  if (job.input_count <= few::most_inputs) return multiply_tiles<Format, few, few::most_inputs>(job);
  multiply_tiles<Format, decoder<Format>, max_inputs>(job);
}

}  // namespace strata::detail::cpu::STRATA_SIMD
