#pragma once

// Small vector and indexing helpers that the CPU's operations share.

#include <cmath>
#include <stdexcept>

#include "strata/backend/operations.hpp"

namespace strata::detail::cpu {

/// Keeps eight partial sums, so that the compiler can vectorise it without changing the order of additions.
inline float dot(const float* a, const float* b, int count) {
  float lanes[8] = {};
  int i = 0;
  for (; i + 8 <= count; i += 8)
    for (int j = 0; j < 8; ++j) lanes[j] += a[i + j] * b[i + j];
  for (; i < count; ++i) lanes[i % 8] += a[i] * b[i];
  return ((lanes[0] + lanes[4]) + (lanes[1] + lanes[5])) + ((lanes[2] + lanes[6]) + (lanes[3] + lanes[7]));
}

inline void add_scaled(float* __restrict sum, float scale, const float* __restrict values, int count) {
  for (int i = 0; i < count; ++i) sum[i] += scale * values[i];
}

inline float inverse_rms(const float* x, int count, float epsilon) {
  return 1 / std::sqrt(dot(x, x, count) / static_cast<float>(count) + epsilon);
}

/// RMS norm: out = norm(x; gain). `out` may be `x`.
inline void normalise(const float* x, const float* gain, int count, float epsilon, float* out) {
  const float scale = inverse_rms(x, count, epsilon);
  for (int i = 0; i < count; ++i) out[i] = x[i] * scale * gain[i];
}

template <class T>
T* row_of(T* rows, int row, int width) {
  return rows + static_cast<std::size_t>(row) * width;
}

inline const segment& segment_of(const window& rows, int row) {
  const segment* owner = rows.segments;
  while (row >= owner->first_row + owner->rows) ++owner;
  return *owner;
}

inline int position_of(const segment& owner, int row) { return owner.position + row - owner.first_row; }

/// The window's workspace, as `count` floats.
inline float* workspace_floats(const window& rows, std::size_t count) {
  if (count * sizeof(float) > rows.workspace_size) throw std::logic_error("the workspace is too small");
  return reinterpret_cast<float*>(rows.workspace);
}

inline void scale_by(float* values, float factor, int count) {
  for (int i = 0; i < count; ++i) values[i] *= factor;
}

}  // namespace strata::detail::cpu
