#pragma once

// Quantised weights times up to four inputs. Each span of a tile is multiplied as it is decoded, in
// registers.

#include "cpu/kernels/simd/activations.hpp"
#include "cpu/kernels/simd/block_sums.hpp"
#include "cpu/kernels/simd/by_rows.hpp"
#include "cpu/kernels/simd/byte_dot.hpp"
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
  using dot = byte_dot<decoder<Format>::largest, span / 4>;

  STRATA_INLINE static void for_each_input(auto use) {
    STRATA_UNROLL
    for (int i = 0; i < Inputs; ++i) use(i);
  }

  // These three are of the next span.
  STRATA_INLINE const input_piece* piece(int i) const { return piece_at(inputs_[i], column_); }
  STRATA_INLINE std::size_t half() const { return span == 16 ? column_ / 16 % 2 : 0; }
  STRATA_INLINE int input_sum(int i) const { return piece(i)->sums[half()]; }

  /// Calls use(i, the dot products of the next span with input i) for each input, and advances past the span.
  STRATA_INLINE void multiply_span(auto code, auto use) {
    prefetch_next<ceil_div(lanes * tile<Format>::block_bytes * span, Format::weights)>(prefetch_);
    ints products[Inputs][1];
    for_each_input([&](int i) STRATA_INLINE_LAMBDA {
      products[i][0] = Format::has_minimums ? ints{} : splat(input_sum(i));
    });
    dot::add(
        products, [&](int /*tile*/, int word) STRATA_INLINE_LAMBDA { return code(word); },
        [&](int i, int word) STRATA_INLINE_LAMBDA { return four_activations(piece(i), half(), word); });
    for_each_input([&](int i) STRATA_INLINE_LAMBDA { use(i, products[i][0]); });
    column_ += span;
  }

  const std::byte* inputs_[Inputs]{};
  std::uintptr_t prefetch_;
  std::size_t column_ = 0;  ///< The next span's first.
  // The sums over the current block's spans, over the current group's blocks, and over the groups.
  sub_scales<Format> products_[Inputs]{};
  ints minimums_[Inputs]{};
  floats groups_[Inputs]{}, totals_[Inputs]{};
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
