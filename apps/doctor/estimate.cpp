#include "doctor/estimate.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "strata/core/sizes.hpp"
#include "strata/runtime/plan/speed_model.hpp"

namespace strata::app::doctor {
namespace {

using detail::gib;

constexpr int all_experts = 48 * 512;
constexpr double share_for_a_token = 10.0 / 512;

constexpr double system_ram = 6.0 * gib;   // The system, a browser and the engine's buffers.
constexpr double other_vram = 2.8 * gib;   // All but the dense weights and the cache.
constexpr double kernel_seconds = 2.7e-3;  // The fixed cost of a step's small kernels.
constexpr std::uint64_t least_vram = 7 * gib;
constexpr int least_capability = 75;  // RTX 20.
constexpr double usual_pcie_rate = 12e9;
constexpr double usual_ram_rate = 30e9;

/// No driver tells. Cards of the last three generations read 20 to 55 times their size in a second.
double vram_rate(const graphics_card& card) { return std::min(42.0 * static_cast<double>(card.vram), 4e12); }

/// Of weights, as the CPU's kernels get through them.
double host_rate(const machine& pc) {
  constexpr double for_a_core[] = {0.5e9, 2.5e9, 5e9, 6e9};
  return std::min(pc.ram_rate > 0 ? pc.ram_rate : usual_ram_rate,
                  pc.cores * for_a_core[static_cast<int>(pc.isa)]);
}

double share_of(const flash_next_file& file, double room) {
  return std::clamp(room / file.experts, 0.0, 1.0);
}

double miss_rate(double share_held) {
  detail::memory_plan plan;
  plan.experts = all_experts;
  plan.slots = static_cast<int>(share_held * all_experts);
  return 1 - detail::expected_hit_rate(plan);
}

}  // namespace

std::string spec_of(const flash_next_file& file) {
  return fmt::format("hf:ISTA-DASLab/Qwen3.8-Flash-Next-GSQ-RCO-GGUF:{}", file.quant);
}

std::string fault_of(const graphics_card& card, const machine& pc) {
  const bool nvidia = card.maker == card_maker::nvidia;
  if (card.driver.empty())
    return nvidia
               ? "nvidia-smi does not show it; install NVIDIA's driver, and restart"
               : "its driver offers no computing; load amdgpu, and let this user or container open /dev/kfd";
  if (nvidia && card.capability < least_capability)
    return "the usual build needs an RTX 20 or later; docs/platforms.md has one for some older cards";
  if (nvidia && std::strtol(card.driver.c_str(), nullptr, 10) < pc.least_nvidia_driver)
    return fmt::format("its driver is too old; install {} or later", pc.least_nvidia_driver);
  if (card.vram < least_vram) return "Flash-Next needs a card of 8 GB, so this one suits only smaller models";
  return {};
}

const graphics_card* best_card(const machine& pc) {
  const graphics_card* best = nullptr;
  for (const graphics_card& card : pc.cards)
    if (fault_of(card, pc).empty() && (best == nullptr || card.vram > best->vram)) best = &card;
  return best;
}

double pcie_rate(const graphics_card& card) {
  // A lane of PCIe 3 carries 0.985 GB/s, of which copies get about four fifths. Each generation doubles it.
  return card.generation == 0 ? 0 : std::ldexp(0.8e9 * card.lanes, std::min(card.generation, 7) - 3);
}

double read_rate(const drive& models) {
  if (models.measured_rate > 0) return models.measured_rate;
  switch (models.kind) {
    case drive_kind::nvme:
      return 2.5e9;
    case drive_kind::ssd:
      return 0.5e9;
    case drive_kind::hard_disk:
      return 0.04e9;
    case drive_kind::network:
      return 0.1e9;
    default:
      return 1e9;
  }
}

double ram_for_experts(const machine& pc, const flash_next_file& file) {
  const double dense = best_card(pc) != nullptr ? 0 : file.weights - file.experts;
  return static_cast<double>(pc.ram) - system_ram - dense;
}

estimate estimate_for(const machine& pc, const flash_next_file& file) {
  const double dense = file.weights - file.experts;
  const double routed = file.experts * share_for_a_token;
  estimate result;
  result.file = file;
  result.ram_share = share_of(file, ram_for_experts(pc, file));
  if (const graphics_card* card = best_card(pc)) {
    result.vram_share = share_of(file, static_cast<double>(card->vram) - dense - other_vram);
    const double missed = routed * miss_rate(result.vram_share);
    const double link = pcie_rate(*card) > 0 ? pcie_rate(*card) : usual_pcie_rate;
    result.card_seconds = kernel_seconds + (dense + routed - missed) / vram_rate(*card);
    result.host_seconds = missed / (link + host_rate(pc));
  } else {
    result.host_seconds = (dense + routed) / host_rate(pc);
  }
  result.drive_seconds =
      routed * miss_rate(std::max(result.ram_share, result.vram_share)) / read_rate(pc.models);
  return result;
}

}  // namespace strata::app::doctor
