#pragma once

#include <algorithm>
#include <cmath>

#include "cpu/kernels/kernels.hpp"
#include "cpu/vectors.hpp"

namespace strata::detail::cpu {

/// Applies the optional RMS norm, and then RoPE, to query and key heads at one position.
class head_rotator {
 public:
  head_rotator(const attention_op& op, const segment& owner, int position) : shape_(op.shape) {
    for (int i = 0; i < shape_.rope_size / 2; ++i) {
      const float angle = static_cast<float>(owner.rope_steps(position, i)) * op.frequencies[i];
      cos_[i] = std::cos(angle) * shape_.rope_gain;
      sin_[i] = std::sin(angle) * shape_.rope_gain;
    }
  }

  void operator()(const float* head, const float* gain, int size, float* out) const {
    if (gain) {
      normalise(head, gain, size, shape_.epsilon, out);
    } else {
      std::copy_n(head, size, out);
    }
    const int pairs = shape_.rope_size / 2;
    for (int i = 0; i < pairs; ++i) {
      float& a = out[shape_.rope_adjacent ? 2 * i : i];
      float& b = out[shape_.rope_adjacent ? 2 * i + 1 : i + pairs];
      const float rotated = a * cos_[i] - b * sin_[i];
      b = b * cos_[i] + a * sin_[i];
      a = rotated;
    }
  }

 private:
  attention_shape shape_;
  float cos_[max_head_size / 2];
  float sin_[max_head_size / 2];
};

}  // namespace strata::detail::cpu
