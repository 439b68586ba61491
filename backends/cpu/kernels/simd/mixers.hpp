#pragma once

// SIMD kernels for the token mixers: attention and the gated delta net.

#include "cpu/kernels/kernels.hpp"
#include "cpu/kernels/simd/floats.hpp"

namespace strata::detail::cpu::STRATA_SIMD {

STRATA_INLINE void load_head(const stored_heads& from, int position, float* out) {
  const std::byte* head = from.heads[position];
  if (from.format == kv_format::fp16) {
    for (int i = 0; i < from.size; i += lanes)
      store(out + i, load_floats(reinterpret_cast<const float16*>(head) + i));
    return;
  }
  for (int first = 0; first < from.size; first += 32) {
    const floats scale = from_halves(words(splat(int{load<std::uint16_t>(head + from.size + first / 16)})));
    STRATA_UNROLL
    for (int i = 0; i < 32; i += lanes)
      store(out + first + i, scale * load_floats(reinterpret_cast<const std::int8_t*>(head) + first + i));
  }
}

inline void load_values(const stored_heads& values, float* out) {
  for (int position = 0; position < values.count; ++position)
    load_head(values, position, out + position * values.size);
}

inline void load_keys(const stored_heads& keys, float* out) {
  const int size = keys.size;
  alignas(64) float band[lanes * max_head_size];
  for (int first = 0; first < tile_positions; first += lanes) {
    for (int i = 0; i < lanes && first < keys.count; ++i)
      load_head(keys, lesser(first + i, keys.count - 1), band + i * size);
    for (int dimension = 0; dimension < size; dimension += 4) {
      words columns[4];
      load_transposed(reinterpret_cast<const std::byte*>(band + dimension), sizeof(float) * size, columns);
      STRATA_UNROLL
      for (int i = 0; i < 4; ++i) store(out + (dimension + i) * tile_positions + first, columns[i]);
    }
  }
}

/// Computes one register tile of the GEMM's result: `Rows` rows by `Vectors` vectors of columns.
template <int Rows, int Vectors>
STRATA_INLINE void accumulate_block(const gemm_job& job, int first_row, int first_column) {
  const std::size_t columns = job.columns, stride = job.left_stride;
  const float* left = job.left + first_row * stride;
  const float* right = job.right + first_column;
  float* out = job.sums + first_row * columns + first_column;
  floats sums[Rows * Vectors];
  STRATA_UNROLL
  for (int i = 0; i < Rows * Vectors; ++i)
    sums[i] = load_floats(out + i / Vectors * columns + i % Vectors * lanes);
  for (const float* end = left + job.depth; left != end; ++left, right += columns) {
    STRATA_UNROLL
    for (int i = 0; i < Rows * Vectors; ++i)
      sums[i] =
          multiply_add(splat(left[i / Vectors * stride]), load_floats(right + i % Vectors * lanes), sums[i]);
  }
  STRATA_UNROLL
  for (int i = 0; i < Rows * Vectors; ++i) store(out + i / Vectors * columns + i % Vectors * lanes, sums[i]);
}

/// Computes the rows from `row` on, `Rows` at a time, and recurses with half as many for the remainder. Tiles
/// with fewer rows are wider, so that there are still enough independent sums to hide the FMA latency.
template <int Rows>
void accumulate_rows(const gemm_job& job, int row) {
  constexpr int vectors = Rows <= registers / 8 ? 4 : 2;
  for (; row + Rows <= job.rows; row += Rows) {
    int column = 0;
    for (; column + vectors * lanes <= job.columns; column += vectors * lanes)
      accumulate_block<Rows, vectors>(job, row, column);
    if (vectors * lanes > 32 && column < job.columns) accumulate_block<Rows, 2>(job, row, column);
  }
  if constexpr (Rows > 1) accumulate_rows<Rows / 2>(job, row);
}

inline void accumulate(const gemm_job& job) { accumulate_rows<registers / 4>(job, 0); }

/// The state matrix is stored as strips of 32 value dimensions. Each strip has one row of 32 floats for each
/// key dimension.
inline void update_delta(const delta_update& job) {
  constexpr int vectors = 32 / lanes;
  const int size = job.size;
  const float* key = job.key;
  const float* query = job.query;
  const floats decay = splat(job.decay);
  for (int first = 0; first < size; first += 32) {
    float* strip = job.matrix + first * size;
    for (int k = 0; job.decays && k < size; ++k) {
      STRATA_UNROLL
      for (int v = 0; v < vectors; ++v)
        store(strip + 32 * k + v * lanes, job.decays[k] * load_floats(strip + 32 * k + v * lanes));
    }
    floats correction[vectors] = {}, out[vectors] = {};
    for (int k = 0; k < size; ++k) {
      STRATA_UNROLL
      for (int v = 0; v < vectors; ++v)
        correction[v] = multiply_add(load_floats(strip + 32 * k + v * lanes), splat(key[k]), correction[v]);
    }
    STRATA_UNROLL
    for (int v = 0; v < vectors; ++v)
      correction[v] = job.beta * (load_floats(job.value + first + v * lanes) - decay * correction[v]);
    for (int k = 0; k < size; ++k) {
      const floats key_part = splat(key[k]), query_part = splat(query[k]);
      STRATA_UNROLL
      for (int v = 0; v < vectors; ++v) {
        const floats updated =
            multiply_add(correction[v], key_part, decay * load_floats(strip + 32 * k + v * lanes));
        store(strip + 32 * k + v * lanes, updated);
        out[v] = multiply_add(updated, query_part, out[v]);
      }
    }
    STRATA_UNROLL
    for (int v = 0; v < vectors; ++v) store(job.out + first + v * lanes, out[v]);
  }
}

}  // namespace strata::detail::cpu::STRATA_SIMD
