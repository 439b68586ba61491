#include "strata/runtime/plan/speed_model.hpp"

#include <algorithm>
#include <cmath>

namespace strata::detail {

double expected_hit_rate(double cached_share) {
  return 1 - (1 - cached_share) / (1 + calibration::expert_skew * cached_share);
}

double expected_hit_rate(const memory_plan& plan) {
  return plan.experts == 0 ? 1 : expected_hit_rate(static_cast<double>(plan.slots) / plan.experts);
}

decode_time decode_floor(const token_bytes& bytes, double hit_rate, const bandwidths& rates) {
  return {.device = (bytes.dense + bytes.routed * hit_rate) / rates.device,
          .misses = bytes.routed * (1 - hit_rate) / (rates.pcie + rates.host)};
}

decode_time estimate_decode(const token_bytes& bytes, const speed_inputs& pc) {
  decode_time time;
  if (pc.rates.device > 0) {
    time = decode_floor(bytes, expected_hit_rate(pc.vram_share), pc.rates);
    time.device += calibration::kernel_overhead_seconds;
  } else {
    time.misses = (bytes.dense + bytes.routed) / pc.rates.host;  // The CPU reads all the weights.
  }
  time.disk =
      bytes.routed * (1 - expected_hit_rate(std::max(pc.ram_share, pc.vram_share))) / pc.disk_bandwidth;
  return time;
}

double estimate_vram_bandwidth(std::uint64_t vram_bytes) {
  return std::min(calibration::vram_reads_per_second * static_cast<double>(vram_bytes),
                  calibration::max_vram_bandwidth);
}

double estimate_pcie_bandwidth(int generation, int lanes) {
  if (generation == 0) return 0;
  return std::ldexp(calibration::pcie3_lane_bandwidth * lanes, std::min(generation, 7) - 3);
}

double estimate_cpu_bandwidth(int cores, instruction_set isa, double ram_bandwidth) {
  return std::min(ram_bandwidth > 0 ? ram_bandwidth : calibration::assumed_ram_bandwidth,
                  cores * calibration::core_bandwidth[static_cast<int>(isa)]);
}

double decode_floor_seconds(const machine_survey& survey, double hit_rate) {
  const model_description& model = survey.plan.model;
  token_bytes bytes{.dense = static_cast<double>(survey.plan.dense_bytes)};
  for (int moe_layer = 0; moe_layer < model.trunk_moe_layers(); ++moe_layer)
    bytes.routed +=
        static_cast<double>(model.experts[moe_layer].shape.packed_bytes()) * model.shape.experts.top_k;
  return decode_floor(bytes, hit_rate, survey.rates).total();
}

}  // namespace strata::detail
