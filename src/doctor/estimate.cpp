#include "strata/doctor/estimate.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>

#include "strata/core/sizes.hpp"

namespace strata::detail::doctor {
namespace {

constexpr double selected_experts = 10;  // By each token in each layer.

constexpr double system_ram = 6.0 * gib;  // For the operating system, a browser and the engine's buffers.
constexpr double other_vram = 2.8 * gib;  // For everything but the dense weights and the expert cache.
constexpr std::uint64_t least_vram = 7 * gib;
constexpr int least_capability = 75;  // CUDA compute capability 7.5, the RTX 20 series.

double share_of(const flash_next_file& file, double room) {
  return std::clamp(room / file.experts, 0.0, 1.0);
}

}  // namespace

std::string spec_of(const flash_next_file& file) {
  return fmt::format("hf:{}:{}", file.repository, file.quant);
}

std::string fault_of(const graphics_card& card, const machine& pc) {
  const bool nvidia = card.maker == card_maker::nvidia;
  if (card.has_small_bar)
    return "Intel's compute driver needs resizable BAR; turn on Above 4G Decoding and Resizable BAR in the "
           "BIOS";
  if (card.maker == card_maker::intel && card.driver.empty())
    return "it has no render node; load i915 or xe, and give a container /dev/dri";
  if (card.driver.empty())
    return nvidia ? "nvidia-smi does not show it; install NVIDIA's driver, and restart"
                  : "its driver does not support compute; load amdgpu, and let this user or container open "
                    "/dev/kfd";
  if (nvidia && card.capability < least_capability)
    return "the usual build needs an RTX 20 or later; docs/platforms.md has one for some older GPUs";
  if (nvidia && std::strtol(card.driver.c_str(), nullptr, 10) < pc.least_nvidia_driver)
    return fmt::format("its driver is too old; install {} or later", pc.least_nvidia_driver);
  if (card.vram < least_vram)
    return "Flash-Next needs a GPU with 8 GB, so this one suits only smaller models";
  return {};
}

const graphics_card* best_card(const machine& pc) {
  const graphics_card* best = nullptr;
  for (const graphics_card& card : pc.cards)
    if (fault_of(card, pc).empty() && (best == nullptr || card.vram > best->vram)) best = &card;
  return best;
}

double pcie_rate(const graphics_card& card) { return estimate_pcie_bandwidth(card.generation, card.lanes); }

double read_rate(const drive& models) {
  return models.measured_rate > 0 ? models.measured_rate
                                  : calibration::assumed_disk_bandwidth[static_cast<int>(models.kind)];
}

double ram_for_experts(const machine& pc, const flash_next_file& file) {
  const double dense = best_card(pc) != nullptr ? 0 : file.weights - file.experts;
  return static_cast<double>(pc.ram) - system_ram - dense;
}

estimate estimate_for(const machine& pc, const flash_next_file& file) {
  const token_bytes bytes{.dense = file.weights - file.experts,
                          .routed = file.experts * selected_experts / file.experts_per_layer};
  speed_inputs inputs{.rates = {.host = estimate_cpu_bandwidth(pc.cores, pc.isa, pc.ram_rate)},
                      .disk_bandwidth = read_rate(pc.models),
                      .ram_share = share_of(file, ram_for_experts(pc, file))};
  if (const graphics_card* card = best_card(pc)) {
    inputs.vram_share = share_of(file, static_cast<double>(card->vram) - bytes.dense - other_vram);
    inputs.rates.device = estimate_vram_bandwidth(card->vram);
    inputs.rates.pcie = pcie_rate(*card) > 0 ? pcie_rate(*card) : calibration::assumed_pcie_bandwidth;
  }
  return {file, inputs.vram_share, inputs.ram_share, estimate_decode(bytes, inputs)};
}

}  // namespace strata::detail::doctor
