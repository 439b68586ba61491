#pragma once

#include <optional>
#include <span>
#include <vector>

#include "strata/storage/catalogue.hpp"

namespace strata::detail {

/// An expert that is needed and not cached. `rows` is the number of tokens that selected it.
struct miss {
  int expert;
  int rows;
  double packing_seconds = 0;  ///< CPU time to copy the expert into pinned memory. Zero if it is pinned.
};

/// What the GPU has to do besides a layer's copies, in seconds.
struct gpu_schedule {
  double pcie_backlog = 0;    ///< From now until PCIe is free for the copies.
  double cached_experts = 0;  ///< From now until the GPU has run the cached experts.
  double after_copies = 0;    ///< From the end of both until the GPU has run the copied experts.
};

/// How many of a layer's misses are copied whole, and the share of the next one's bytes that the CPU
/// multiplies while the rest of it is copied. With a share of zero, the CPU runs all of that expert.
struct miss_division {
  int copied;
  double host_share = 0;
};

/// Splits a layer's misses between PCIe and the CPU so that both finish together. It may depend on measured
/// times, because where an expert runs never changes its result.
class miss_planner {
 public:
  /// `pcie_rate` is the peak, in bytes a second. If `fraction` is set, that share of the misses is copied to
  /// the GPU, whatever the times.
  miss_planner(const expert_catalogue& catalogue, double pcie_rate, std::optional<double> fraction);

  /// Sorts the misses by the CPU time that running them on the GPU would save, greatest first.
  void sort_by_saving(int moe_layer, std::span<miss> misses) const;

  /// How many of `misses`, from the front, should be copied to the GPU. The CPU must also run `host_only`.
  int to_gpu(int moe_layer, std::span<const miss> misses, std::span<const miss> host_only = {},
             const gpu_schedule& gpu = {});

  /// Like `to_gpu`, but it may divide one miss between the two, where that saves time.
  miss_division divide(int moe_layer, std::span<const miss> misses, std::span<const miss> host_only,
                       const gpu_schedule& gpu);

  /// Updates the estimate of the CPU's speed: running `served` took `seconds`.
  void observe(int moe_layer, std::span<const miss> served, double seconds);

  /// Adjusts the estimated PCIe rate by 0.5%, after copies arrived later or earlier than `transfer_seconds`
  /// predicted. PCIe slows down when it shares RAM bandwidth with busy cores, or a switch with another GPU.
  void observe_pcie(bool is_late);

  double pcie_rate() const { return pcie_rate_; }
  double transfer_seconds(int moe_layer) const { return moe_layers_[moe_layer].bytes / pcie_rate_; }
  bool is_fixed() const { return fraction_.has_value(); }

 private:
  double saving(int moe_layer, const miss& one) const;

  struct layer_cost {
    double bytes;
    double inward_share;  ///< The share of those bytes that the gate and up matrices have.
    int kind;  ///< The first layer with the same weight formats, whose CPU timing this layer shares.
  };

  std::vector<layer_cost> moe_layers_;
  std::vector<double> host_seconds_;  ///< CPU time for one token through one expert, indexed by `kind`.
  double best_pcie_rate_, pcie_rate_;
  std::optional<double> fraction_;
  /// With a fixed fraction: the fractional expert that is carried over to the next call.
  double transfer_credit_ = 0;
};

}  // namespace strata::detail
