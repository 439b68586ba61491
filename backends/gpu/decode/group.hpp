#pragma once

// One group of 256 weights in one thread's registers: unpacked once, then multiplied by each row of a window.

#include "gpu/decode/codes.hpp"

namespace strata::detail::gpu::decode {

template <class Trait>
struct stored_group {
  static constexpr int block_bytes = sizeof(typename Trait::block);
  static constexpr int block_count = group_weights / Trait::weights;
  static constexpr int bytes = block_count * block_bytes;
  static constexpr int word_count = (bytes + 3) / 4;

  std::uint32_t words[word_count];

  /// Reads shared memory in the widest units that the format's alignment allows, up to 7 bytes too far.
  STRATA_DEVICE stored_group(const std::byte* tile, int offset) {
    if constexpr (block_bytes % 4 == 0) {
      using unit = std::conditional_t<block_bytes % 16 == 0, uint4,
                                      std::conditional_t<block_bytes % 8 == 0, uint2, std::uint32_t>>;
      constexpr int unit_words = sizeof(unit) / 4;
#pragma unroll
      for (int i = 0; i < word_count / unit_words; ++i) {
        const unit loaded = reinterpret_cast<const unit*>(tile + offset)[i];
        memcpy(words + i * unit_words, &loaded, sizeof loaded);
      }
    } else {
      const auto* from = reinterpret_cast<const std::uint32_t*>(tile + (offset & ~3));
      const std::uint32_t selector = 0x3210 + 0x1111 * (offset & 3);
#pragma unroll
      for (int i = 0; i < word_count; ++i) words[i] = byte_or_sign_perm(from[i], from[i + 1], selector);
    }
  }
};

template <class Trait>
class unpacked_group {
 public:
  /// Only the first `weights` are part of the row. The blocks beyond get scales of zero.
  STRATA_DEVICE unpacked_group(const stored_group<Trait>& from, int weights, const void* codebook) {
    typename Trait::block blocks[block_count];
    memcpy(blocks, from.words, sizeof blocks);
#pragma unroll
    for (int p = 0; p < group_pieces; ++p) {
      pieces_[p] = unpack_with<Trait>(blocks[p / block_pieces], p % block_pieces,
                                      static_cast<const typename Trait::codebook_entry*>(codebook));
      if constexpr (codes::has_shortcut) {
#pragma unroll
        for (int i = 0; i < 8; ++i) pieces_[p].codes[i] = codes::word(from.words, p, i, codebook);
      }
    }
#pragma unroll
    for (int b = 0; b < block_count; ++b) {
      const bool inside = b == 0 || b * Trait::weights < weights;
      const float scale = Trait::scale(blocks[b]), min_scale = Trait::min_scale(blocks[b]);
      scales_[b] = inside ? scale : 0.0F;
      min_scales_[b] = inside ? min_scale : 0.0F;
    }
  }

  /// The `g` of quant/arithmetic.hpp.
  STRATA_DEVICE float times(const activation_group& input) const {
    float sum = 0;
#pragma unroll
    for (int b = 0; b < block_count; ++b) {
      int total = 0, minimums = 0;
#pragma unroll
      for (int p = b * block_pieces; p < (b + 1) * block_pieces; ++p) {
        total += piece_total(input, p);
        if constexpr (Trait::has_minimums) minimums += piece_minimums(input, p);
      }
      sum = fmaf(static_cast<float>(total >> codes::surplus_bits), scales_[b] * input.scales[b], sum);
      if constexpr (Trait::has_minimums)
        sum = fmaf(-static_cast<float>(minimums), min_scales_[b] * input.scales[b], sum);
    }
    return sum;
  }

 private:
  using codes = codes_of<Trait>;
  static constexpr int block_count = stored_group<Trait>::block_count;
  static constexpr int block_pieces = group_pieces / block_count;

  STRATA_DEVICE int add_half(const activation_group& input, int p, int half, int sum) const {
    const uint4 loaded = reinterpret_cast<const uint4*>(input.codes)[2 * p + half];
    const std::uint32_t values[] = {loaded.x, loaded.y, loaded.z, loaded.w};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const std::uint32_t own = pieces_[p].codes[4 * half + i];
      sum = codes::bias != 0 ? dot4_unsigned(own, values[i], sum) : dot4(own, values[i], sum);
    }
    return sum;
  }

  STRATA_DEVICE int piece_total(const activation_group& input, int p) const {
    const int(&scales)[2] = pieces_[p].scales;
    const int first = add_half(input, p, 0, codes::bias != 0 ? input.sums[p] : 0);
    if constexpr (Trait::has_split_scales) return scales[0] * first + scales[1] * add_half(input, p, 1, 0);
    return scales[0] * add_half(input, p, 1, first);
  }

  STRATA_DEVICE int piece_minimums(const activation_group& input, int p) const {
    const int(&minimums)[2] = pieces_[p].minimums;
    const std::int32_t sums = input.sums[p];
    if constexpr (Trait::has_split_scales)
      return minimums[0] * static_cast<std::int16_t>(sums) + minimums[1] * (sums >> 16);
    return minimums[0] * sums;
  }

  piece pieces_[group_pieces];
  float scales_[block_count], min_scales_[block_count];
};

}  // namespace strata::detail::gpu::decode
