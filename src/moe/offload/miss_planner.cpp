#include "strata/moe/offload/miss_planner.hpp"

#include <algorithm>
#include <cmath>

namespace strata::detail {
namespace {

constexpr double initial_cpu_rate = 25e9;  // Bytes of weights a second on the CPU, until it is measured.
// The cost of each further token through an expert, relative to the first, which also reads and unpacks the
// weights.
constexpr double further_token_cost = 0.3;

double work_of(const miss& one) { return 1 + further_token_cost * (one.rows - 1); }

double work_of(std::span<const miss> misses) {
  double work = 0;
  for (const miss& one : misses) work += work_of(one);
  return work;
}

}  // namespace

miss_planner::miss_planner(const expert_catalogue& catalogue, double pcie_rate,
                           std::optional<double> fraction)
    : best_pcie_rate_(pcie_rate), pcie_rate_(pcie_rate), fraction_(fraction) {
  for (const layer_experts& moe_layer : catalogue) {
    const auto first_alike = std::ranges::find_if(catalogue, [&](const layer_experts& other) {
      return other.shape.gate == moe_layer.shape.gate && other.shape.down == moe_layer.shape.down;
    });
    const auto bytes = static_cast<double>(moe_layer.shape.packed_bytes());
    moe_layers_.push_back({bytes, static_cast<int>(first_alike - catalogue.begin())});
    host_seconds_.push_back(bytes / initial_cpu_rate);
  }
}

double miss_planner::saving(int moe_layer, const miss& one) const {
  return host_seconds_[moe_layers_[moe_layer].kind] * work_of(one) - one.packing_seconds;
}

void miss_planner::sort_by_saving(int moe_layer, std::span<miss> misses) const {
  std::ranges::stable_sort(misses, std::greater{}, [&](const miss& one) { return saving(moe_layer, one); });
}

int miss_planner::to_gpu(int moe_layer, std::span<const miss> misses, std::span<const miss> host_only,
                         const gpu_schedule& gpu) {
  const auto count = static_cast<int>(misses.size());
  if (fraction_) {
    transfer_credit_ += *fraction_ * count;
    const int whole = std::min(count, static_cast<int>(transfer_credit_));
    transfer_credit_ -= whole;
    return whole;
  }

  double& unit = host_seconds_[moe_layers_[moe_layer].kind];
  double host = unit * (work_of(misses) + work_of(host_only));
  int copied = 0;
  for (; copied < count; ++copied) {
    const double saved = saving(moe_layer, misses[copied]);
    const double arrival = gpu.pcie_backlog + (copied + 1) * transfer_seconds(moe_layer);
    // A copy that arrives while the cached experts run delays nothing.
    if (saved <= 0 || arrival >= std::max(host - gpu.after_copies, gpu.cached_experts)) break;
    host -= saved;
  }
  // An unused CPU is never timed, so lower its estimate slowly until it is tried again.
  if (count > 0 && copied == count) unit *= 0.999;
  return copied;
}

void miss_planner::observe(int moe_layer, std::span<const miss> served, double seconds) {
  double& unit = host_seconds_[moe_layers_[moe_layer].kind];
  // Capped, so that one stall does not skew the average.
  const double sample = std::min(seconds / work_of(served), 3 * unit);
  unit += 0.1 * (sample - unit);
}

void miss_planner::observe_pcie(bool is_late) {
  pcie_rate_ = std::clamp(pcie_rate_ * (is_late ? 0.995 : 1.005), best_pcie_rate_ / 3, best_pcie_rate_);
}

}  // namespace strata::detail
