#include "strata/moe/offload/miss_planner.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace strata::detail {
namespace {

constexpr double initial_cpu_rate = 25e9;  // Bytes of weights a second on the CPU, until it is measured.
// The cost of each further token through an expert, relative to the first, which also reads and unpacks the
// weights.
constexpr double further_token_cost = 0.3;

// What dividing an expert costs besides: a further parallel loop, and the GPU's reading of its sums.
constexpr double division_seconds = 15e-6;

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
    moe_layers_.push_back({bytes, static_cast<double>(moe_layer.shape.down_offset()) / bytes,
                           static_cast<int>(first_alike - catalogue.begin())});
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

miss_division miss_planner::divide(int moe_layer, std::span<const miss> misses,
                                   std::span<const miss> host_only, const gpu_schedule& gpu) {
  const int whole = to_gpu(moe_layer, misses, host_only, gpu);
  const layer_cost& layer = moe_layers_[moe_layer];
  if (fraction_) {
    if (whole == std::ssize(misses) || 1 - transfer_credit_ > layer.inward_share) return {whole};
    return {whole, 1 - std::exchange(transfer_credit_, 0)};
  }

  const double unit = host_seconds_[layer.kind], transfer = transfer_seconds(moe_layer);
  const auto host_seconds_from = [&](int first) {
    return unit * (work_of(misses.subspan(first)) + work_of(host_only));
  };
  const auto gpu_seconds = [&](double copies, double host_part) {
    if (copies == 0) return gpu.cached_experts;
    return std::max({gpu.pcie_backlog + copies * transfer, gpu.cached_experts, host_part}) + gpu.after_copies;
  };
  miss_division best{whole};
  double least = std::max(host_seconds_from(whole), gpu_seconds(whole, 0));
  for (int copied = std::max(whole - 1, 0); copied <= whole && copied < std::ssize(misses); ++copied) {
    const double own = unit * work_of(misses[copied]), others = host_seconds_from(copied + 1);
    // The CPU runs its part of the divided expert first, since the GPU needs that before it can go on.
    const double lead = gpu.pcie_backlog + (copied + 1) * transfer - std::max(0.0, others - gpu.after_copies);
    const double share = std::clamp(lead / (own + transfer), 0.0, layer.inward_share);
    const double seconds =
        division_seconds + std::max(others + share * own, gpu_seconds(copied + 1 - share, share * own));
    if (share == 0 || seconds >= least) continue;
    least = seconds;
    best = {copied, share};
  }
  return best;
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
