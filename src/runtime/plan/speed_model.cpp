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

namespace {

/// The time of a step that reads `bytes`.
decode_time estimate_step(const token_bytes& bytes, const speed_inputs& pc) {
  decode_time time;
  if (pc.rates.device > 0) {
    time = decode_floor(bytes, expected_hit_rate(pc.vram_share), pc.rates);
    time.device += calibration::kernel_overhead_seconds;
    time.misses /= calibration::miss_efficiency;
  } else {
    time.misses = (bytes.dense + bytes.routed) / pc.rates.host;  // The CPU reads all the weights.
  }
  time.disk =
      bytes.routed * (1 - expected_hit_rate(std::max(pc.ram_share, pc.vram_share))) / pc.disk_bandwidth;
  return time;
}

token_bytes token_bytes_of(const engine_plan& plan) {
  const model_description& model = plan.model;
  token_bytes bytes{.dense = static_cast<double>(plan.dense_bytes)};
  for (int moe_layer = 0; moe_layer < model.trunk_moe_layers(); ++moe_layer)
    bytes.routed +=
        static_cast<double>(model.experts[moe_layer].shape.packed_bytes()) * model.shape.experts.top_k;
  return bytes;
}

}  // namespace

decode_time estimate_decode(const token_bytes& bytes, const speed_inputs& pc) {
  const decode_time plain = estimate_step(bytes, pc);
  if (!pc.has_draft_layer) return plain;
  const decode_time step = estimate_step({bytes.dense, calibration::drafted_step_experts * bytes.routed}, pc);
  constexpr double tokens = calibration::drafted_step_tokens;
  const decode_time drafted{step.device * (1 + calibration::drafting_share) / tokens, step.misses / tokens,
                            step.disk / tokens};
  return drafted.total() < plain.total() ? drafted : plain;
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
  return decode_floor(token_bytes_of(survey.plan), hit_rate, survey.rates).total();
}

double expected_decode_rate(const machine_survey& survey) {
  const auto& [plan, rates] = survey;
  const auto share = [](auto part, auto whole) {
    return whole == 0 ? 1 : std::min(1.0, static_cast<double>(part) / static_cast<double>(whole));
  };
  const double cores = estimate_cpu_bandwidth(plan.device.threads, plan.device.isa, rates.host);
  const double measured_disk = plan.store.drive.bytes_per_second;
  const speed_inputs pc{
      .rates =
          plan.device.is_host ? bandwidths{.host = rates.gemv} : bandwidths{rates.gemv, rates.pcie, cores},
      .disk_bandwidth = measured_disk > 0 ? measured_disk : calibration::assumed_disk_bandwidth[0],
      .vram_share = plan.device.is_host ? 0 : share(plan.slots, plan.experts),
      .ram_share = plan.lacks_ram ? share(plan.store.available_ram, plan.expert_bytes) : 1,
      .has_draft_layer = plan.model.drafter.has_value()};
  return 1 / estimate_decode(token_bytes_of(plan), pc).total();
}

}  // namespace strata::detail
