#pragma once

#include <span>
#include <vector>

#include "strata/backend/expert_operations.hpp"
#include "strata/moe/offload/miss_planner.hpp"
#include "strata/storage/concept.hpp"

namespace strata::detail {

/// The selections (one token's choice of one expert) of a decode step or prefill chunk, grouped by expert.
/// Those that lossy routing skipped are left out.
class selection_groups {
 public:
  void assign(std::span<const std::int32_t> selections, int experts);

  /// The distinct selected experts, in the order in which they first appear.
  std::span<const int> experts() const { return used_; }
  /// The indices (token * top_k + rank) of the expert's selections, ascending.
  std::span<const std::int32_t> selections_of(int expert) const {
    return std::span(order_).subspan(first_[expert], count_[expert]);
  }
  int rows_of(int expert) const { return count_[expert]; }
  int size() const { return static_cast<int>(order_.size()); }

 private:
  std::vector<int> used_, first_, count_;
  std::vector<std::int32_t> order_;
};

/// The experts that the CPU is to run in one call, with the leases that keep their weights in RAM.
class host_batch {
 public:
  void clear();
  /// Adds an expert and the selections that chose it. `output_of(selection)` returns the row of the output
  /// buffer that receives that selection's result.
  template <class OutputOf>
  void add(expert_lease lease, std::span<const std::int32_t> selections, int top_k, OutputOf output_of) {
    experts_.push_back(
        {lease.parts[0], lease.parts[1], lease.parts[2], nullptr, static_cast<int>(selections.size())});
    for (const std::int32_t selection : selections)
      rows_.push_back({selection / top_k, output_of(selection)});
    leases_.push_back(std::move(lease));
  }

  /// Gives the added experts, which must be `experts` in that order, their parts of a layer's `biases`.
  void set_biases(std::span<const miss> experts, const expert_biases& biases, int inner) {
    for (std::size_t i = 0; i < experts.size(); ++i)
      experts_[i].biases = biases.from(experts[i].expert, inner);
  }

  /// The back end's operation that runs the added experts. It is valid until the next `add` or `clear`.
  host_experts_op operation(const expert_shape& shape, const float* inputs, int input_rows, float* outputs);
  int rows() const { return static_cast<int>(rows_.size()); }

 private:
  std::vector<host_expert> experts_;
  std::vector<host_row> rows_;
  std::vector<expert_lease> leases_;
};

}  // namespace strata::detail
