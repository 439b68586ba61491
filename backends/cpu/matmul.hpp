#pragma once

#include <cstddef>
#include <functional>
#include <vector>

#include "cpu/kernels/kernels.hpp"
#include "cpu/thread_pool.hpp"
#include "strata/backend/expert_operations.hpp"

namespace strata::detail::cpu {

/// Matrix products, shared out among a pool's threads. A row's results never depend on the other rows or on
/// the threads. Those of experts and of quantised matrices do not depend on the instruction set either.
class matmuls {
 public:
  /// Larger jobs are worked through in parts.
  static constexpr std::size_t scratch_limit = std::size_t{24} << 20;

  matmuls(thread_pool& pool, instruction_set cap) : matmuls(pool, best_kernels(cap)) {}
  matmuls(thread_pool& pool, const kernel_set& kernels) : pool_(pool), kernels_(kernels) {}

  instruction_set isa() const { return kernels_.isa; }
  const kernel_set& kernels() const { return kernels_; }

  /// Dense weights stay as they are in a GGUF.
  static std::size_t matrix_bytes(const matrix& weights) { return weights.row_bytes() * weights.rows; }
  void load_matrix(const matrix& weights, const std::byte* gguf_bytes);

  void project(int rows, const project_op& op);
  /// The calling thread calls `meanwhile`, if given, every few microseconds. It must not use the pool.
  void run_experts(const host_experts_op& op, const std::function<void()>& meanwhile = {});

 private:
  struct alignas(64) cache_line {
    std::byte bytes[64];
  };

  /// Up to `max_inputs` rows of one expert.
  struct expert_run {
    host_expert expert;
    int first_selection;  ///< Counted over the runs of a batch.
  };
  class expert_batch;

  std::byte* scratch(std::size_t bytes);

  thread_pool& pool_;
  const kernel_set& kernels_;
  std::vector<cache_line> scratch_;
  std::vector<expert_run> runs_;
  std::vector<int> used_inputs_;  ///< The input rows that a batch reads.
  std::vector<int> input_slots_;  ///< For each input row, its place in `used_inputs_`, or -1.
};

}  // namespace strata::detail::cpu
