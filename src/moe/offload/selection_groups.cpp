#include "strata/moe/offload/selection_groups.hpp"

#include <utility>

namespace strata::detail {

void selection_groups::assign(std::span<const std::int32_t> selections, int experts) {
  count_.assign(experts, 0);
  first_.resize(experts);
  used_.clear();
  for (const std::int32_t expert : selections)
    if (expert >= 0 && count_[expert]++ == 0) used_.push_back(expert);
  int total = 0;
  for (const int expert : used_) {
    first_[expert] = total;
    total += std::exchange(count_[expert], 0);
  }
  order_.resize(total);
  for (int selection = 0; selection < static_cast<int>(selections.size()); ++selection)
    if (const int expert = selections[selection]; expert >= 0)
      order_[first_[expert] + count_[expert]++] = selection;
}

void host_batch::clear() {
  experts_.clear();
  rows_.clear();
  leases_.clear();
}

host_experts_op host_batch::operation(const expert_shape& shape, const float* inputs, int input_rows,
                                      float* outputs) {
  const host_row* next = rows_.data();
  for (host_expert& expert : experts_) expert.rows = std::exchange(next, next + expert.row_count);
  return {shape, experts_.data(), static_cast<int>(experts_.size()), inputs, input_rows, outputs};
}

}  // namespace strata::detail
