#pragma once

// Quantised weights times up to four inputs. Each span of a tile is multiplied as it is decoded, in
// registers.

#include "cpu/kernels/simd/activations.hpp"
#include "cpu/kernels/simd/block_sums.hpp"
#include "cpu/kernels/simd/by_rows.hpp"
#include "cpu/kernels/simd/byte_dot.hpp"
#include "cpu/kernels/simd/formats/small_blocks.hpp"
#include "cpu/kernels/simd/prefetch_cursor.hpp"

namespace strata::detail::cpu::STRATA_SIMD {

inline constexpr int max_gemv_inputs = 4;

/// Receives the codes that a decoder unpacks from one tile of weight rows, and accumulates their products
/// with `Inputs` inputs.
template <class Format, int Inputs>
class tile_sums {
 public:
  STRATA_INLINE tile_sums(const matmul_job& job, std::uintptr_t prefetch) : prefetch_(prefetch) {
    for_each_input([&](int i) STRATA_INLINE_LAMBDA { inputs_[i] = job.inputs[i]; });
  }

  STRATA_INLINE void add_block(auto code, floats scale, floats min_scale = floats{}) {
    multiply_span(code, [&](int i, ints products) STRATA_INLINE_LAMBDA {
      groups_[i] =
          add_to_group<Format>(groups_[i], products, scale, splat(input_sum(i)), min_scale, piece(i)->scale);
    });
  }

  /// The same, but the codes of the odd words arrive shifted left by two bits, so their sums are divided
  /// by 4.
  STRATA_INLINE void add_block_with_shifted_odd_words(auto code, floats scale) {
    ints odd[Inputs][1]{}, even[Inputs][1];
    for_each_input([&](int i) STRATA_INLINE_LAMBDA { even[i][0] = splat(input_sum(i)); });
    add_words<decoder<Format>::largest, 0, 2>(even, code);
    add_words<4 * decoder<Format>::largest, 1, 2>(odd, code);
    for_each_input([&](int i) STRATA_INLINE_LAMBDA {
      groups_[i] = add_to_group<Format>(groups_[i], even[i][0] + (odd[i][0] >> 2), scale, ints{}, floats{},
                                        piece(i)->scale);
    });
    advance();
  }

  STRATA_INLINE void add_span(auto code, sub_scales<Format> scale, [[maybe_unused]] ints minimum = ints{}) {
    multiply_span(code, [&](int i, ints products) STRATA_INLINE_LAMBDA {
      products_[i] = add_scaled_span(products_[i], products, scale);
      if constexpr (Format::has_minimums) minimums_[i] = add_minimum(minimums_[i], input_sum(i), minimum);
    });
  }

  /// For a decoder that computes a block's integer dot products itself (by_rows.hpp): returns the arguments
  /// for that, and advances to the next block.
  STRATA_INLINE block_dot_job<Inputs> next_block() {
    block_dot_job<Inputs> job{.products = products_, .prefetch = prefetch_};
    for_each_input([&](int i) STRATA_INLINE_LAMBDA { job.pieces[i] = piece(i); });
    column_ += Format::weights;
    prefetch_ += lanes * tile<Format>::block_bytes;
    return job;
  }

  STRATA_INLINE void end_block(floats scale, floats min_scale = floats{}) {
    for_each_input([&](int i) STRATA_INLINE_LAMBDA {
      groups_[i] = add_to_group<Format>(groups_[i], products_[i], scale, minimums_[i], min_scale,
                                        piece_at(inputs_[i], column_ - Format::weights)->scale);
      products_[i] = sub_scales<Format>{};
      minimums_[i] = ints{};
    });
  }

  STRATA_INLINE void end_group() {
    for_each_input([&](int i) STRATA_INLINE_LAMBDA {
      totals_[i] += groups_[i];
      groups_[i] = floats{};
    });
  }

  STRATA_INLINE void write(float* const* outputs, int first_row, int rows) const {
    for_each_input([&](int i) STRATA_INLINE_LAMBDA { store_some(outputs[i] + first_row, totals_[i], rows); });
  }

 private:
  static constexpr int span = span_of<Format>;

  STRATA_INLINE static void for_each_input(auto use) {
    STRATA_UNROLL
    for (int i = 0; i < Inputs; ++i) use(i);
  }

  // These three are of the next span.
  STRATA_INLINE const input_piece* piece(int i) const { return piece_at(inputs_[i], column_); }
  STRATA_INLINE std::size_t half() const { return span == 16 ? column_ / 16 % 2 : 0; }
  STRATA_INLINE int input_sum(int i) const { return piece(i)->sums[half()]; }

  /// Adds the dot products of every `Step`-th word of the next span, from word `First` on.
  template <int Largest, int First, int Step>
  STRATA_INLINE void add_words(ints (&products)[Inputs][1], auto code) const {
    byte_dot<Largest, span / 4 / Step>::add(
        products, [&](int /*tile*/, int word) STRATA_INLINE_LAMBDA { return code(First + Step * word); },
        [&](int i, int word)
            STRATA_INLINE_LAMBDA { return four_activations(piece(i), half(), First + Step * word); });
  }

  STRATA_INLINE void advance() {
    prefetch_next<ceil_div(lanes * tile<Format>::block_bytes * span, Format::weights)>(prefetch_);
    column_ += span;
  }

  /// Calls use(i, the dot products of the next span with input i) for each input, and advances past the span.
  STRATA_INLINE void multiply_span(auto code, auto use) {
    ints products[Inputs][1];
    for_each_input([&](int i) STRATA_INLINE_LAMBDA {
      products[i][0] = Format::has_minimums ? ints{} : splat(input_sum(i));
    });
    add_words<decoder<Format>::largest, 0, 1>(products, code);
    for_each_input([&](int i) STRATA_INLINE_LAMBDA { use(i, products[i][0]); });
    advance();
  }

  const std::byte* inputs_[Inputs]{};
  std::uintptr_t prefetch_;
  std::size_t column_ = 0;  ///< The next span's first.
  // The sums over the current block's spans, over the current group's blocks, and over the groups.
  sub_scales<Format> products_[Inputs]{};
  ints minimums_[Inputs]{};
  floats groups_[Inputs]{}, totals_[Inputs]{};
};

/// Masks the odd codes without shifting them down, which saves two thirds of the shifts.
template <>
struct decoder_for_few<formats::q2_0> : decoder<formats::q2_0> {
  template <int Inputs>
  STRATA_INLINE static void run(tile<formats::q2_0> from, tile_sums<formats::q2_0, Inputs>& sums) {
    if constexpr (Inputs > 2) return decoder<formats::q2_0>::run(from, sums);
    const auto codes = STRATA_READ(from, codes);
    sums.add_block_with_shifted_odd_words(
        [&](int i) STRATA_INLINE_LAMBDA {
          return codes[i / 4] >> i % 4 / 2 * 4 & (i % 2 == 0 ? 3 : 12) * each_byte;
        },
        STRATA_READ_HALF(from, scale));
  }
};

template <class Format, int Inputs>
[[gnu::noinline]] void gemv(const matmul_job& job) {
  const std::size_t row_bytes = job.columns / Format::weights * tile<Format>::block_bytes;
  const prefetch_cursor ahead(job, row_bytes, lanes);
  for (int row = 0; row < job.rows; row += lanes) {
    for (int i = 0; i < Inputs; ++i) __builtin_prefetch(job.outputs[i] + row, 1);
    tile_sums<Format, Inputs> sums(job, ahead.from(row));
    for (std::size_t first = 0; first < row_bytes; first += tile<Format>::group_bytes) {
      for_each_block<Format>(job.weights + row * row_bytes, row_bytes, job.rows - row, first,
                             [&](tile<Format> blocks)
                                 STRATA_INLINE_LAMBDA { decoder_for_few<Format>::run(blocks, sums); });
      sums.end_group();
    }
    sums.write(job.outputs, row, job.rows - row);
  }
}

}  // namespace strata::detail::cpu::STRATA_SIMD
