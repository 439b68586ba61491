#pragma once

// Unpacks one group of 16 quantised weight rows into the A fragments of eight m16n8k32 int8 MMAs.
//
// A warp is eight quads of four lanes. Each quad holds two of the rows, and its lane t holds words t and t +
// 4 of every piece of both.

#include <type_traits>

#include "gpu/prefill/row_tiles.hpp"
#include "strata/quant/arithmetic.hpp"
#include "strata/quant/traits.hpp"

namespace strata::detail::gpu::prefill {

inline constexpr int group_pieces = group_weights / piece_weights;

template <class Format, class... Formats>
inline constexpr bool is_one_of = (std::is_same_v<Format, Formats> || ...);

template <class Format>
struct weight_fragments {
  using block = typename Format::block;
  using entry = typename Format::codebook_entry;

  static constexpr int blocks = group_weights / Format::weights;
  static constexpr int block_pieces = Format::weights / piece_weights;

  /// In these formats a code times its negated sub-scale fits in a byte, so the sub-scales are folded into
  /// the codes, and need not be applied after each MMA.
  static constexpr bool folds = is_one_of<Format, formats::q2_k, formats::q3_k>;
  static constexpr bool keeps_sub_scales = Format::has_sub_scales && !folds;

  /// Q2_0's two-bit codes are kept in the top bits of their bytes, where they need no sign extension.
  static constexpr bool lifts = std::is_same_v<Format, formats::q2_0>;

  /// `codes` hold the true values times this factor, which `block_sums` divides out.
  static constexpr int gain = lifts ? -64 : folds ? -1 : 1;

  /// In these formats a word of codes is not a plain slice of the stored bytes. Each lane then unpacks whole
  /// pieces, and the lanes exchange words through `trade_bytes` of shared memory.
  static constexpr bool trades = Format::codebook_size > 0 || is_one_of<Format, formats::q5_0, formats::q5_1>;
  static constexpr int trade_stride = 4 * piece_weights + 16;
  static constexpr int trade_bytes = trades ? 16 * trade_stride : 0;

  std::uint32_t codes[group_pieces][4];
  typename Format::block_sum sub_scales[2][group_pieces][2];
  float scales[2][blocks];
  float min_scales[2][blocks];
  std::uint32_t minimums[4];  ///< For a block of 256: the minimums, as the A fragment of an fp16 MMA.

  /// `rows` points to the group in the quad's two rows. Blocks from index `present` on lie past the end of
  /// the rows, and get a scale of zero.
  STRATA_DEVICE void load(const block* const (&rows)[2], int present, const entry* codebook,
                          std::byte* trade) {
    const int t = threadIdx.x % 4;
    if constexpr (trades) trade_codes(rows, codebook, trade);
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      load_scales(r, rows[r], present, codebook);
      if constexpr (lifts) {
        lift_codes(r, rows[r], t);
      } else if constexpr (std::is_same_v<Format, formats::nvfp4>) {
        look_up_codes(r, rows[r], t);
      } else if constexpr (!trades) {
        slice_codes(r, rows[r], t);
      }
      if constexpr (Format::has_minimums && blocks == 1) {
        minimums[r] = minimums_of(*rows[r], t);
        minimums[r + 2] = minimums_of(*rows[r], t + 4);
      }
    }
  }

 private:
  STRATA_DEVICE static piece piece_of(const block* row, int index, const entry* codebook = nullptr) {
    return unpack_with<Format>(row[index / block_pieces], index % block_pieces, codebook);
  }

  STRATA_DEVICE void load_scales(int r, const block* row, int present, const entry* codebook) {
#pragma unroll
    for (int b = 0; b < blocks; ++b) {
      const bool within = b == 0 || b < present;
      scales[r][b] = within ? Format::scale(row[b]) : 0;
      min_scales[r][b] = within ? Format::min_scale(row[b]) : 0;
    }
    if constexpr (Format::has_sub_scales) {
#pragma unroll
      for (int p = 0; p < group_pieces; ++p) {
        const piece whole = piece_of(row, p, codebook);
        sub_scales[r][p][0] = whole.scales[0];
        sub_scales[r][p][1] = whole.scales[1];
      }
    }
  }

  /// Word t of a piece equals word 0 of a block that starts 4t bytes later. Unpacking that shifted block lets
  /// every lane use constant indices.
  STRATA_DEVICE void slice_codes(int r, const block* row, int t) {
    const block* later = &object_at<block>(reinterpret_cast<const std::byte*>(row) + 4 * t);
#pragma unroll
    for (int p = 0; p < group_pieces; ++p) {
      const piece slice = piece_of(later, p);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const std::uint32_t word = slice.codes[4 * half];
        codes[p][r + 2 * half] = folds ? bytes_times(word, -sub_scales[r][p][half]) : word;
      }
    }
  }

  /// Unpacks NVFP4, in which a word of codes comes from a stored word's low or high nibbles, by lane.
  STRATA_DEVICE void look_up_codes(int r, const block* row, int t) {
#pragma unroll
    for (int p = 0; p < group_pieces; ++p) {
      const formats::level_words levels = Format::words_of(row[p / block_pieces], p % block_pieces, t);
      codes[p][r] = levels.low;
      codes[p][r + 2] = levels.high;
    }
  }

  /// Unpacks Q2_0. Flipping a code's low bit yields its negated value in two's complement. The codes come out
  /// permuted, and `integer_input` stores the activations in the same order.
  STRATA_DEVICE void lift_codes(int r, const block* row, int t) {
#pragma unroll
    for (int b = 0; b < blocks; ++b) {
      const std::uint32_t negated = formats::word_at(row[b].codes, t) ^ 0x55555555;
#pragma unroll
      for (int j = 0; j < 4; ++j) codes[2 * b + j / 2][r + j % 2 * 2] = negated << (6 - 2 * j) & 0xC0C0C0C0;
    }
  }

  STRATA_DEVICE void trade_codes(const block* const (&rows)[2], const entry* codebook, std::byte* trade) {
    const int lane = lane_index();
#pragma unroll
    for (int first = 0; first < group_pieces; first += 4) {
#pragma unroll
      for (int r = 0; r < 2; ++r) {
        const piece own = piece_of(rows[r], first + lane % 4, codebook);
        std::byte* to = trade + (8 * r + lane / 4) * trade_stride + lane % 4 * piece_weights;
        object_at<uint4>(to) = {own.codes[0], own.codes[1], own.codes[2], own.codes[3]};
        object_at<uint4>(to + 16) = {own.codes[4], own.codes[5], own.codes[6], own.codes[7]};
      }
      sync_warp();
#pragma unroll
      for (int p = 0; p < 4; ++p)
        load_fragments(codes[first + p],
                       trade + lane % 16 * trade_stride + p * piece_weights + lane / 16 * 16);
      sync_warp();
    }
  }

  /// Multiplies four signed bytes by a factor with one 32-bit multiply. Each result must fit in a byte. A
  /// bias of 128 keeps carries from crossing between bytes.
  STRATA_DEVICE static std::uint32_t bytes_times(std::uint32_t word, int factor) {
    constexpr std::uint32_t bias = 0x80 * formats::each_byte;
    const auto times = static_cast<std::uint32_t>(factor);
    return ((word ^ bias) * times + (1 - times) * bias) ^ bias;
  }

  STRATA_DEVICE static std::uint32_t minimums_of(const block& from, int index) {
    const piece whole = Format::unpack(from, index);
    return to_float16(static_cast<float>(whole.minimums[0])).bits |
           std::uint32_t{to_float16(static_cast<float>(whole.minimums[1])).bits} << 16;
  }
};

}  // namespace strata::detail::gpu::prefill
