#pragma once

// How finely work is cut up for a pool. The cuts never change a result.

#include <algorithm>
#include <cstddef>

#include "cpu/kernels/kernels.hpp"
#include "cpu/thread_pool.hpp"

namespace strata::detail::cpu {

/// The rows of weights that make a task of a microsecond or two.
inline int rows_per_task(std::size_t row_bytes) {
  constexpr std::size_t task_bytes = 12 << 10;
  return tile_rows * static_cast<int>(std::max<std::size_t>(
                         1, task_bytes / (tile_rows * std::max<std::size_t>(row_bytes, 1))));
}

/// Runs `count` tasks that each touch about `values` floats, on the caller alone if that is quicker.
template <class Task>
void for_each_light(thread_pool& pool, int count, std::size_t values, Task&& task) {
  if (count * values > 6144) return pool.for_each(count, task);
  for (int index = 0; index < count; ++index) task(index);
}

}  // namespace strata::detail::cpu
