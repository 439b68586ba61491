#pragma once

// The quantised matmul puts one weight row in each SIMD lane. No sum then crosses lanes, and each lane
// follows quant/arithmetic.hpp exactly as the scalar reference does. A `tile` loads blocks from the GGUF
// layout, transposed into that shape.

#include "cpu/kernels/simd/floats.hpp"
#include "strata/quant/arithmetic.hpp"
#include "strata/quant/traits.hpp"

namespace strata::detail::cpu::STRATA_SIMD {

using formats::each_byte;

/// `Count` consecutive 32-bit words of a block. Each is a vector, with one lane for each weight row.
template <int Count>
struct field {
  words word[Count];

  STRATA_INLINE words operator[](unsigned index) const { return word[index]; }
  /// Returns element `index` of the field, viewed as a packed array of `bits`-bit values.
  STRATA_INLINE words part(unsigned index, unsigned bits) const {
    return shift_right(word[index / (32 / bits)], index % (32 / bits) * bits) & ((1U << bits) - 1);
  }
};

/// A view of one block from each of `lanes` consecutive weight rows. Its loads never go outside those blocks.
template <class Format>
struct tile {
  static constexpr int block_bytes = sizeof(typename Format::block);
  static constexpr std::size_t group_bytes = group_weights / Format::weights * block_bytes;

  const std::byte* first_row;
  std::size_t stride;

  template <int Offset, int Count>
  STRATA_INLINE field<Count> read() const {
    field<Count> result;
    if constexpr (Count % 4 == 0) {
      STRATA_UNROLL
      for (int i = 0; i < Count; i += 4) load_transposed(first_row + Offset + 4 * i, stride, result.word + i);
    } else {
      constexpr int skipped = greater(0, ceil_div(Offset + 16 - block_bytes, 4));
      words four[4];
      load_transposed(first_row + (Offset - 4 * skipped), stride, four);
      STRATA_UNROLL
      for (int i = 0; i < Count; ++i) result.word[i] = four[skipped + i];
    }
    return result;
  }

  template <int Offset>
  STRATA_INLINE floats read_half() const {
    if constexpr (Offset % 4 == 2 || Offset + 4 > block_bytes) {
      return from_halves(read<Offset - 2, 1>()[0] >> 16);
    } else {
      return from_halves(read<Offset, 1>()[0]);
    }
  }
};

/// Copies `bytes` bytes from each of fewer than `lanes` rows into `to`, and repeats the last row to fill a
/// whole tile, so that a kernel never reads past the weights.
[[gnu::noinline]] inline void pad_rows(const std::byte* from, std::size_t stride, int rows, std::size_t bytes,
                                       std::byte* to) {
  for (int row = 0; row < lanes; ++row)
    std::memcpy(to + row * bytes, from + lesser(row, rows - 1) * stride, bytes);
}

/// Calls `use` with a tile for each block of the group that begins `offset` bytes into a row. `rows` is the
/// number of rows from `first_row` to the matrix's end.
template <class Format>
STRATA_INLINE void for_each_block(const std::byte* first_row, std::size_t row_bytes, int rows,
                                  std::size_t offset, auto use) {
  const std::size_t bytes = lesser(tile<Format>::group_bytes, row_bytes - offset);
  std::byte padded[lanes * tile<Format>::group_bytes];
  tile<Format> blocks{first_row + offset, row_bytes};
  if (rows < lanes) [[unlikely]] {
    pad_rows(blocks.first_row, row_bytes, rows, bytes, padded);
    blocks = {padded, bytes};
  }
  for (const std::byte* end = blocks.first_row + bytes; blocks.first_row != end;
       blocks.first_row += blocks.block_bytes)
    use(blocks);
}

/// Loads the named member of the format's `block` struct from a tile.
#define STRATA_READ(from, member) (from).read<offsetof(block, member), sizeof(block::member) / 4>()
#define STRATA_READ_HALF(from, member) (from).read_half<offsetof(block, member)>()

STRATA_INLINE words bit_field(words value, int first, int count) {
  return shift_right(value, first) & ((1U << count) - 1);
}

/// Extracts `count` bits, starting at bit `first`, from every byte.
STRATA_INLINE words byte_fields(words value, int first, int count) {
  return shift_right(value, first) & ((1U << count) - 1) * each_byte;
}

/// Spreads the eight bits of byte `index` of each word over the word's eight nibbles: bit j goes to the top
/// bit of nibble j / 4 of byte j % 4. All other bits are zero.
STRATA_INLINE words spread_byte(words bits, int index) {
  const words copies =
      shuffle_bytes(bits, repeated(0, 4 * each_byte, 8 * each_byte, 12 * each_byte) + index * each_byte);
  constexpr std::uint32_t own_bits = 0x88442211, tops = 0x88888888;
  return ((copies & own_bits) + (tops - own_bits)) & tops;
}

/// Adds `bias` to each of 16 signed levels, which makes a table of unsigned codes for `look_up`.
constexpr formats::level_table biased(formats::level_table levels, int bias) {
  formats::level_table result{};
  for (int i = 0; i < 16; ++i)
    result.words[i / 4] |= (((levels.words[i / 4] >> i % 4 * 8) + bias) & 0xFF) << i % 4 * 8;
  return result;
}

STRATA_INLINE words look_up(const formats::level_table& table, words indices) {
  return shuffle_bytes(repeated(table.words[0], table.words[1], table.words[2], table.words[3]), indices);
}

/// Unpacks one format's tile into unsigned codes. Each code is the true signed value plus `bias`, and is at
/// most `largest`.
///
/// `run(tile, sums)` passes a block with a single scale to `sums.add_block`. It passes a block of 256 weights
/// to `sums.add_span`, 16 or 32 weights at a time, and then calls `sums.end_block`. Codes are passed as a
/// function that maps i to the codes of weights 4i to 4i + 3, one to a byte.
template <class Format>
struct decoder;

template <class Format, int Bias, int Largest>
struct decoder_of {
  using block = typename Format::block;
  static constexpr int bias = Bias;
  static constexpr int largest = Largest;
};

/// The number of consecutive weights that share one scale or sub-scale. These kernels call that a span.
template <class Format>
inline constexpr int span_of = !Format::has_sub_scales    ? Format::weights
                               : Format::has_split_scales ? 16
                                                          : 32;

}  // namespace strata::detail::cpu::STRATA_SIMD
