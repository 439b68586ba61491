#pragma once

#include <algorithm>

#include "cpu/kernels/kernels.hpp"
#include "cpu/vectors.hpp"
#include "strata/core/half.hpp"
#include "strata/quant/arithmetic.hpp"

namespace strata::detail::cpu {

/// Addresses one sequence's KV cache in one layer. A page holds each head's keys, then each head's values,
/// then the indexer's block keys. An int8 key or value is stored as its codes, followed by their fp16 scales.
class kv_pages {
 public:
  kv_pages(const attention_op& op, const segment& owner) : op_(op), shape_(op.shape), owner_(owner) {}

  std::byte* key(int position, int head) const {
    return part(position, head) + position % page_positions * shape_.head_bytes();
  }
  std::byte* value(int position, int head) const { return key(position, head) + key_to_value(); }
  std::size_t key_to_value() const {
    return shape_.latent ? 0 : shape_.head_bytes() * page_positions * shape_.kv_heads;
  }
  float16* block_key(int block) const {
    return among(op_.block_keys_of(owner_.pages, page_of(block)), block);
  }

  void store_block_key(int block, const float* values) const {
    std::byte* own = op_.part_of(owner_.pages, page_of(block)) + shape_.block_keys_offset();
    for (float16* to : {among(own, block), block_key(block)})
      std::transform(values, values + shape_.indexer.head_size, to,
                     [](float value) { return to_float16(value); });
  }

  void store(const kernel_set& kernels, const float* values, std::byte* to) const {
    const int size = shape_.head_size;
    if (shape_.kv == kv_format::fp16) return kernels.to_halves(values, size, reinterpret_cast<float16*>(to));
    for (int first = 0; first < size; first += 32) {
      float largest = 0;
      for (int i = first; i < first + 32; ++i) largest = std::max(largest, std::abs(values[i]));
      const activation_step step = step_for(largest);
      reinterpret_cast<float16*>(to + size)[first / 32] = to_float16(step.scale);
      for (int i = first; i < first + 32; ++i)
        to[i] = static_cast<std::byte>(quantise_activation(values[i], step));
    }
  }

 private:
  std::byte* part(int position, int index) const {
    const int page = position / page_positions;
    return (shape_.window > 0 ? op_.ring_part_of(owner_, page) : op_.part_of(owner_.pages, page)) +
           shape_.head_bytes() * page_positions * index;
  }
  int page_of(int block) const { return block * shape_.indexer.block / page_positions; }
  float16* among(std::byte* keys, int block) const {
    return row_of(reinterpret_cast<float16*>(keys), block % (page_positions / shape_.indexer.block),
                  shape_.indexer.head_size);
  }

  const attention_op& op_;
  attention_shape shape_;
  const segment& owner_;
};

}  // namespace strata::detail::cpu
