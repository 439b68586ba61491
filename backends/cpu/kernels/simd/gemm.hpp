#pragma once

// Quantised weights times many inputs. A group of 256 columns of two tiles is unpacked once into the L1
// cache. It is then multiplied by four inputs at a time, so that each load serves several dot products.

#include "cpu/kernels/simd/activations.hpp"
#include "cpu/kernels/simd/block_sums.hpp"
#include "cpu/kernels/simd/byte_dot.hpp"
#include "cpu/kernels/simd/prefetch_cursor.hpp"

namespace strata::detail::cpu::STRATA_SIMD {

inline constexpr int gemm_tiles = 2;

template <class Format>
struct unpacked_group {
  static constexpr int span = span_of<Format>, span_words = span / 4, block_spans = Format::weights / span;
  using dot = byte_dot<decoder<Format>::largest, span_words>;

  struct unpacked_span {
    words codes[span_words][gemm_tiles];
    sub_scales<Format> scales[gemm_tiles];
    ints minimums[gemm_tiles];
  };
  unpacked_span spans[group_weights / span];
  struct unpacked_block {
    floats scales[gemm_tiles], min_scales[gemm_tiles];
  };
  unpacked_block blocks[group_weights / Format::weights];
};

/// Receives a decoder's codes and scales, and stores them as one tile of an `unpacked_group`.
template <class Format>
class unpacker {
 public:
  using group = unpacked_group<Format>;

  STRATA_INLINE unpacker(group& to, int tile, std::uintptr_t& prefetch)
      : span_(to.spans), block_(to.blocks), tile_(tile), prefetch_(prefetch) {}

  STRATA_INLINE void add_block(auto code, floats scale, floats min_scale = floats{}) {
    store_codes(code);
    end_block(scale, min_scale);
  }

  STRATA_INLINE void add_span(auto code, sub_scales<Format> scale, [[maybe_unused]] ints minimum = ints{}) {
    span_->scales[tile_] = scale;
    if constexpr (Format::has_minimums) span_->minimums[tile_] = minimum;
    store_codes(code);
  }

  STRATA_INLINE void end_block(floats scale, [[maybe_unused]] floats min_scale = floats{}) {
    block_->scales[tile_] = scale;
    if constexpr (Format::has_minimums) block_->min_scales[tile_] = min_scale;
    ++block_;
  }

 private:
  STRATA_INLINE void store_codes(auto code) {
    prefetch_next<ceil_div(lanes * tile<Format>::block_bytes, group::block_spans)>(prefetch_);
    STRATA_UNROLL
    for (int word = 0; word < group::span_words; ++word) span_->codes[word][tile_] = code(word);
    ++span_;
  }

  typename group::unpacked_span* span_;
  typename group::unpacked_block* block_;
  int tile_;
  std::uintptr_t& prefetch_;
};

/// Multiplies the first `blocks` blocks of a group, which begins at `column`, by `Inputs` inputs, and adds
/// the results to `totals`.
template <class Format, int Inputs>
[[gnu::noinline]] void multiply_group(const unpacked_group<Format>& weights, int blocks, std::size_t column,
                                      const std::byte* const* inputs, floats (*totals)[gemm_tiles]) {
  using group = unpacked_group<Format>;
  const auto for_each_sum = [](auto use) STRATA_INLINE_LAMBDA {
    STRATA_UNROLL
    for (int at = 0; at < Inputs * gemm_tiles; ++at) use(at / gemm_tiles, at % gemm_tiles);
  };
  const input_piece* pieces[Inputs];
  STRATA_UNROLL
  for (int i = 0; i < Inputs; ++i) pieces[i] = piece_at(inputs[i], column);
  // Both take the index of a span in the group.
  const auto piece_of = [&](int i, std::size_t span)
                            STRATA_INLINE_LAMBDA { return pieces[i] + span * group::span / 32; };
  const auto half_of = [](std::size_t span) STRATA_INLINE_LAMBDA { return group::span == 16 ? span % 2 : 0; };

  floats groups[Inputs][gemm_tiles]{};
  for (int block = 0; block < blocks; ++block) {
    const std::size_t first = block * group::block_spans, end = first + group::block_spans;
    sub_scales<Format> sums[Inputs][gemm_tiles]{};
    for (std::size_t span = first; span < end; ++span) {
      ints products[Inputs][gemm_tiles];
      for_each_sum([&](int i, int t) STRATA_INLINE_LAMBDA {
        products[i][t] = Format::has_minimums ? ints{} : splat(piece_of(i, span)->sums[half_of(span)]);
      });
      group::dot::add(
          products, [&](int t, int word) STRATA_INLINE_LAMBDA { return weights.spans[span].codes[word][t]; },
          [&](int i, int word)
              STRATA_INLINE_LAMBDA { return four_activations(piece_of(i, span), half_of(span), word); });
      for_each_sum([&](int i, int t) STRATA_INLINE_LAMBDA {
        if constexpr (Format::has_sub_scales) {
          sums[i][t] = add_scaled_span(sums[i][t], products[i][t], weights.spans[span].scales[t]);
        } else {
          sums[i][t] = products[i][t];
        }
      });
    }

    ints minimums[Inputs][gemm_tiles]{};
    for (std::size_t span = first; Format::has_minimums && span < end; ++span)
      for_each_sum([&](int i, int t) STRATA_INLINE_LAMBDA {
        const int activations = piece_of(i, span)->sums[half_of(span)];
        minimums[i][t] = Format::has_sub_scales
                             ? add_minimum(minimums[i][t], activations, weights.spans[span].minimums[t])
                             : splat(activations);
      });
    const auto& scaled = weights.blocks[block];
    for_each_sum([&](int i, int t) STRATA_INLINE_LAMBDA {
      groups[i][t] = add_to_group<Format>(groups[i][t], sums[i][t], scaled.scales[t], minimums[i][t],
                                          Format::has_minimums ? scaled.min_scales[t] : floats{},
                                          piece_of(i, first)->scale);
    });
  }
  for_each_sum([&](int i, int t) STRATA_INLINE_LAMBDA { totals[i][t] += groups[i][t]; });
}

/// Needs at least two inputs, since it never takes one alone.
template <class Format>
[[gnu::noinline]] void gemm(const matmul_job& job) {
  constexpr int band_rows = gemm_tiles * lanes;
  const std::size_t row_bytes = job.columns / Format::weights * tile<Format>::block_bytes;
  const prefetch_cursor ahead(job, row_bytes, band_rows);
  unpacked_group<Format> weights;
  floats totals[max_inputs][gemm_tiles];

  for (int row = 0; row < job.rows; row += band_rows) {
    std::uintptr_t prefetch = ahead.from(row);
    for (int i = 0; i < job.input_count; ++i) {
      __builtin_prefetch(job.outputs[i] + row, 1);
      for (floats& total : totals[i]) total = floats{};
    }
    for (int column = 0; column < job.columns; column += group_weights) {
      for (int t = 0; t < gemm_tiles; ++t) {
        // A tile past the matrix's end repeats its last row.
        const int first = lesser(row + t * lanes, job.rows - 1);
        unpacker<Format> to(weights, t, prefetch);
        for_each_block<Format>(job.weights + first * row_bytes, row_bytes, job.rows - first,
                               column / group_weights * tile<Format>::group_bytes,
                               [&](tile<Format> blocks)
                                   STRATA_INLINE_LAMBDA { decoder<Format>::run(blocks, to); });
      }
      const int blocks = lesser(group_weights, job.columns - column) / Format::weights;
      for (int i = 0, count = 0; i < job.input_count; i += count) {
        const int left = job.input_count - i;
        count = left <= 4 ? left : left <= 6 ? 3 : 4;
        (count == 4   ? multiply_group<Format, 4>
         : count == 3 ? multiply_group<Format, 3>
                      : multiply_group<Format, 2>)(weights, blocks, column, job.inputs + i, totals + i);
      }
    }
    for (int i = 0; i < job.input_count; ++i)
      for (int first = row, t = 0; t < gemm_tiles && first < job.rows; ++t, first += lanes)
        store_some(job.outputs[i] + first, totals[i][t], job.rows - first);
  }
}

}  // namespace strata::detail::cpu::STRATA_SIMD
