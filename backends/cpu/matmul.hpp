#pragma once

#include <cstddef>
#include <functional>
#include <vector>

#include "cpu/kernels/kernels.hpp"
#include "cpu/thread_pool.hpp"
#include "strata/backend/expert_operations.hpp"

namespace strata::detail::cpu {

/// The CPU back end's matmuls, for dense projections and for experts, parallelised over a thread pool. A
/// token's result never depends on the other tokens in the batch or on the number of threads. For experts and
/// quantised matrices it does not depend on the instruction set either.
class matmuls {
 public:
  /// The limit on scratch memory, in bytes. A job that needs more is processed in several batches.
  static constexpr std::size_t scratch_limit = std::size_t{24} << 20;

  matmuls(thread_pool& pool, instruction_set cap) : matmuls(pool, best_kernels(cap)) {}
  matmuls(thread_pool& pool, const kernel_set& kernels) : pool_(pool), kernels_(kernels) {}

  instruction_set isa() const { return kernels_.isa; }
  const kernel_set& kernels() const { return kernels_; }

  /// The bytes that a loaded dense matrix takes. The CPU keeps it in GGUF layout, without repacking.
  static std::size_t matrix_bytes(const matrix& weights) { return weights.row_bytes() * weights.rows; }
  void load_matrix(const matrix& weights, const std::byte* gguf_bytes);

  void project(int rows, const project_op& op);
  void project(int rows, const project_heads_op& op);
  /// If `meanwhile` is given, the calling thread calls it between tasks, every few microseconds. It must not
  /// use the thread pool.
  void run_experts(const host_experts_op& op, const std::function<void()>& meanwhile = {});

 private:
  struct alignas(64) cache_line {
    std::byte bytes[64];
  };

  /// One expert, with up to `max_inputs` of the tokens that selected it.
  struct expert_run {
    host_expert expert;
    int first_selection;  ///< The number of selections in the batch's earlier runs.
  };
  class expert_batch;

  std::byte* scratch(std::size_t bytes);

  thread_pool& pool_;
  const kernel_set& kernels_;
  std::vector<cache_line> scratch_;
  std::vector<expert_run> runs_;
  std::vector<int> used_inputs_;  ///< The input rows (tokens) that the current batch reads.
  std::vector<int> input_slots_;  ///< For each input row, its place in `used_inputs_`, or -1.
};

}  // namespace strata::detail::cpu
