#pragma once

// Task granularity for the thread pool. How work is split never changes a result.

#include <algorithm>
#include <cstddef>

#include "cpu/kernels/kernels.hpp"
#include "cpu/thread_pool.hpp"

namespace strata::detail::cpu {

/// Returns the number of weight rows per task: whole bands, about 12 KiB, which take a microsecond or two.
inline int rows_per_task(const kernel_set& kernels, std::size_t row_bytes) {
  constexpr std::size_t task_bytes = 12 << 10;
  return kernels.band_rows * static_cast<int>(std::max<std::size_t>(
                                 1, task_bytes / (kernels.band_rows * std::max<std::size_t>(row_bytes, 1))));
}

/// Runs `count` tasks that each touch about `values` floats. If there is too little work to repay waking the
/// pool, the calling thread runs them all.
template <class Task>
void for_each_light(thread_pool& pool, int count, std::size_t values, Task&& task) {
  if (count * values > 6144) return pool.for_each(count, task);
  for (int index = 0; index < count; ++index) task(index);
}

}  // namespace strata::detail::cpu
