#pragma once

#include <optional>
#include <span>
#include <vector>

#include "strata/storage/catalogue.hpp"

namespace strata::detail {

/// An expert that is wanted and not cached.
struct miss {
  int expert;
  int rows;
  double packing_seconds = 0;  ///< What the CPU must spend on it before it can cross, if it is not pinned.
};

/// Shares a layer's misses between PCIe and the CPU so that both finish together. It follows the clock
/// freely, because where an expert runs never changes its result.
class miss_planner {
 public:
  /// `pcie_rate` is in bytes a second, at best. A `fraction` fixes the share of misses that cross the link.
  miss_planner(const expert_catalogue& catalogue, double pcie_rate, std::optional<double> fraction);

  /// Puts first the misses whose crossing saves the CPU the most time.
  void sort_by_saving(int moe_layer, std::span<miss> misses) const;

  /// How many of `misses`, from the front, should cross. The CPU already has `host_only` to do, and may end
  /// `leeway` seconds after the link without keeping the device waiting.
  int to_gpu(int moe_layer, std::span<const miss> misses, std::span<const miss> host_only = {},
             double leeway = 0);

  /// Learns from one run on the CPU.
  void observe(int moe_layer, std::span<const miss> served, double seconds);

  /// Learns from copies that have landed later, or sooner, than `transfer_seconds` promised. The link slows
  /// down when it shares RAM with busy cores, or a switch with another card.
  void observe_pcie(bool is_late);

  double pcie_rate() const { return pcie_rate_; }
  double transfer_seconds(int moe_layer) const { return moe_layers_[moe_layer].bytes / pcie_rate_; }
  bool is_fixed() const { return fraction_.has_value(); }

 private:
  double saving(int moe_layer, const miss& one) const;

  struct layer_cost {
    double bytes;
    int kind;  ///< Layers in the same formats share what is learnt.
  };

  std::vector<layer_cost> moe_layers_;
  std::vector<double> host_seconds_;  ///< For one row through one expert, by kind.
  double best_pcie_rate_, pcie_rate_;
  std::optional<double> fraction_;
  double transfer_credit_ = 0;
};

}  // namespace strata::detail
