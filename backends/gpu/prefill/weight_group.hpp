#pragma once

// What the integer GEMM's three inner steps share: how one group (256 columns) of a weight row is unpacked to
// int8, and how an input row's group lies in shared memory.
//
// An inner step is a class that keeps one group of a warp's weight rows in registers, and multiplies it by
// `tile_step` input rows at a time: steps 2 and 3 of quant/arithmetic.hpp. group_mma.hpp has the one for
// NVIDIA's tensor cores, group_wmma.hpp the one for AMD's, and group_dot4.hpp the one for GPUs with neither.
// Each provides:
//
//   warp_rows                    the weight rows of a warp
//   capacity                     the tallest tile whose totals fit in the registers that the weights leave
//   unrolls_steps                whether each step of a tile gets its own copy of the code
//   trade_bytes                  the shared memory that a warp needs while it unpacks
//   lane_rows, first_row()       the adjacent weight rows for which a lane gets sums
//   row_lane()                   this lane's index among those that have the same rows
//   lane_inputs, input_of(i)     the input rows for which it gets them
//   unpack(group)                reads a `stored_group`
//   multiply(sums, step)         sets sums[input][row] to the group's sum, times `gain`, for an `input_step`

#include <type_traits>

#include "gpu/decode/grid_octets.hpp"
#include "gpu/prefill/integer_gemm.hpp"

namespace strata::detail::gpu::prefill {

inline constexpr int group_pieces = group_weights / piece_weights;

/// One group of a lane's weight rows in shared memory, still quantised.
template <class Format, int Rows>
struct stored_group {
  const typename Format::block* rows[Rows];
  const typename Format::codebook_entry* codebook;
  int present;  ///< The blocks from this index on lie past the end of the rows.
  std::byte* trade;
};

/// One group of up to `tile_step` input rows in shared memory.
struct input_step {
  const std::byte* codes;
  const std::byte* notes;
  int count;      ///< The sums for the rows from this index on are not used.
  bool is_first;  ///< It starts its tile.
  bool is_short;  ///< The second half of the group lies past the end of the rows.
};

/// Waits until all the copies that the block's threads have started are complete.
STRATA_DEVICE void await_block_copies() {
  commit_copies();
  await_copies<0>();
  sync_block();
}

/// To avoid bank conflicts among eight input rows, their codes are either padded, or have their 16-byte
/// chunks permuted. NVIDIA's asynchronous copies take up to four times as long to write padded rows.
#ifdef STRATA_MMA
inline constexpr int input_stride = group_weights;
#else
inline constexpr int input_stride = group_weights + 16;
#endif

STRATA_DEVICE int chunk_offset(unsigned row, unsigned chunk) {
  const unsigned permuted = input_stride == group_weights ? chunk % 8 ^ row % 8 : chunk % 8;
  return static_cast<int>(row * input_stride + permuted * 16 + chunk / 8 * 128);
}

template <class Format>
struct weight_group {
  using block = typename Format::block;
  using block_sum = typename Format::block_sum;
  using octets = decode::octets_of<Format>;

  static constexpr int blocks = group_weights / Format::weights;
  static constexpr int block_pieces = Format::weights / piece_weights;

  /// In these formats a code times its sub-scale fits in a byte, in Q3_K only if it is negated. So the
  /// sub-scales are folded into the codes, and need not be applied after each dot product.
  static constexpr bool negates = std::is_same_v<Format, formats::q3_k>;
  static constexpr bool folds = negates || std::is_same_v<Format, formats::q2_k>;
  /// The sub-scales that remain to be applied in each piece.
  static constexpr int spans = !Format::has_sub_scales || folds ? 0 : Format::has_split_scales ? 2 : 1;
  /// Whether the minimums have sub-scales. Otherwise a block's M is the sum of its input codes.
  static constexpr bool scales_minimums = Format::has_minimums && blocks == 1;

  /// Q2_0's two-bit codes are kept in the top bits of their bytes, where they need no sign extension.
  static constexpr bool lifts = std::is_same_v<Format, formats::q2_0>;
  /// The unpacked codes are the true ones times this. It is a power of two, so dividing a group's sum by it
  /// afterwards gives the same bits.
  static constexpr int gain = lifts ? -64 : negates ? -1 : 1 << octets::surplus_bits;

  /// Octet t is multiplied by words t and t + 4 of the input's piece, which is stored in the order that
  /// suits this. But the halves of a piece must stay apart if they have different sub-scales. Then an octet
  /// of adjacent weights is multiplied by words 2t and 2t + 1, and the input keeps its natural order.
  static constexpr bool has_adjacent_words = octets::order == code_order::adjacent && spans == 2;
  static constexpr code_order input_order = has_adjacent_words ? code_order::halves : octets::order;

  /// Shared memory holds as many 16-byte chunks of an input row's scales and sums as the format reads. An
  /// MMA's lanes read eight rows at once, so there an odd number of chunks avoids bank conflicts.
  static constexpr int note_chunks = ceil_div(blocks, 4) + (Format::has_minimums ? 2 : 0);
  static constexpr int notes_stride = 16 * (input_stride == group_weights ? note_chunks | 1 : note_chunks);
  using notes = std::conditional_t<blocks == 1, large_block_notes, small_block_notes>;

  STRATA_DEVICE static const notes& notes_at(const std::byte* first, int row) {
    return object_at<notes>(first + row * notes_stride);
  }

  /// Octet t of piece p of a row's group, as signed bytes.
  STRATA_DEVICE static uint2 octet(const block* row, int p, int t, const void* codebook) {
    const block& from = row[p / block_pieces];
    const int index = p % block_pieces;
    if constexpr (lifts) {
      // Flipping a code's low bit yields its negated value in two's complement. `threadIdx.y` is always
      // zero, but keeps the compiler from repeating the XOR after each shift.
      const std::uint32_t negated = formats::word_at(from.codes, t) ^ (0x55555555 + threadIdx.y);
      return {negated << (6 - 4 * index) & 0xC0C0C0C0, negated << (4 - 4 * index) & 0xC0C0C0C0};
    } else {
      const uint2 codes = octets::octet(from, index, t, codebook);
      if constexpr (folds)
        return {folded(codes.x, sub_scale(row, p, 0)), folded(codes.y, sub_scale(row, p, 1))};
      if constexpr (octets::bias != 0)
        return {formats::centred(codes.x, octets::bias), formats::centred(codes.y, octets::bias)};
      return codes;
    }
  }

  STRATA_DEVICE static int sub_scale(const block* row, int p, int half) {
    const block& from = row[p / block_pieces];
    if constexpr (requires { octets::sub_scale(from, 0, 0); }) {
      return octets::sub_scale(from, p % block_pieces, half);
    } else {
      return Format::unpack(from, p % block_pieces).scales[half];  // The compiler drops the unused codes.
    }
  }

  /// The minimums of the halves of pieces 2 * `pair` and 2 * `pair` + 1, as four bytes.
  STRATA_DEVICE static std::uint32_t minimum_bytes(const block& from, int pair) {
    const piece first = Format::unpack(from, 2 * pair), second = Format::unpack(from, 2 * pair + 1);
    return first.minimums[0] | first.minimums[1] << 8 | second.minimums[0] << 16 | second.minimums[1] << 24;
  }

  /// Adds a dot product times its sub-scale to a block's sum. The shifts tell the compiler that both factors
  /// fit in 24 bits, which makes the multiplication four times as fast on a Radeon.
  STRATA_DEVICE static block_sum add_span(block_sum sum, int dot, block_sum scale) {
    if constexpr (std::is_same_v<block_sum, float>) {
      return fmaf(static_cast<float>(dot), scale, sum);
    } else {
#ifdef __CUDA_ARCH__
      return sum + dot * scale;
#else
      return sum + (dot << 8 >> 8) * (scale << 8 >> 8);
#endif
    }
  }

 private:
  /// Multiplies four codes by a sub-scale with one 32-bit multiply. A bias of 128 keeps carries from crossing
  /// between bytes.
  STRATA_DEVICE static std::uint32_t folded(std::uint32_t codes, int scale) {
    if constexpr (!negates) return codes * scale;
    constexpr std::uint32_t signs = 0x80 * formats::each_byte, least = signs >> octets::surplus_bits;
    const auto times = static_cast<std::uint32_t>(-scale);
    return (((codes ^ signs) >> octets::surplus_bits) * times + (signs - least * times)) ^ signs;
  }
};

/// Whether dense_gemm.cu has a kernel for a format. Blocks of 64 weights would need a third set of
/// accumulators, and small blocks with minimums are rare.
template <class Format>
inline constexpr bool has_images =
    Format::weights == group_weights || (Format::weights == piece_weights && !Format::has_minimums);

/// `dw` and `dmin` of quant/arithmetic.hpp for one block of each of a lane's weight rows.
template <class Format, int Rows>
struct block_scales {
  float scales[Rows];
  float min_scales[Rows];

  /// Reads those of row r, for block b of a group. Blocks past the end of the rows get a scale of zero.
  STRATA_DEVICE void read(const stored_group<Format, Rows>& from, int r, int b) {
    const bool within = b == 0 || b < from.present;
    scales[r] = within ? Format::scale(from.rows[r][b]) : 0;
    min_scales[r] = within ? Format::min_scale(from.rows[r][b]) : 0;
  }

  /// Step 3 of quant/arithmetic.hpp: adds the block, which is the group's b-th, to the sum of row r.
  /// `products` is float(I), and `minimums` is float(M) if the minimums have sub-scales.
  STRATA_DEVICE void add(float& sum, int r, int b, float products, float minimums,
                         const typename weight_group<Format>::notes& input) const {
    sum = fmaf(products, scales[r] * input.scales[b], b == 0 ? 0.0F : sum);
    if constexpr (Format::has_minimums) {
      if constexpr (!weight_group<Format>::scales_minimums) minimums = input.sums[b];
      sum = fmaf(-minimums, min_scales[r] * input.scales[b], sum);
    }
  }
};

}  // namespace strata::detail::gpu::prefill
