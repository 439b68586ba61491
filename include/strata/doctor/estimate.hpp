#pragma once

// Applies the speed model to Flash-Next on a machine that has not downloaded it yet. docs/doctor.md lists the
// assumptions.

#include "strata/doctor/machine.hpp"
#include "strata/runtime/plan/speed_model.hpp"

namespace strata::detail::doctor {

/// One published quantisation of Flash-Next. Sizes are in bytes.
struct flash_next_file {
  std::string_view quant;
  double weights = 0;  ///< The first shard.
  double experts = 0;  ///< The routed experts, which are part of `weights`.
  int experts_per_layer = 512;
  std::string_view repository = "ISTA-DASLab/Qwen3.8-Flash-Next-GSQ-RCO-GGUF";

  /// Adds the second shard (the n-gram table) and the draft layer, which are the same for every quant.
  double download() const { return weights + 28'800'138'432 + 1.91e9; }
};

/// The files published by ISTA-DASLab, from the smallest to the most accurate.
inline constexpr flash_next_file flash_next_files[] = {{"Q2_0", 37'623'740'192, 34.0e9},
                                                       {"IQ2_XS", 39'225'954'592, 35.5e9},
                                                       {"IQ3_XXS", 47'039'860'096, 42.9e9},
                                                       {"IQ3_S", 54'817'524'224, 50.3e9}};

/// ISTA-DASLab's Coder. It keeps the half of IQ3_S's experts that matter most for code, and is weaker at
/// other things.
inline constexpr flash_next_file flash_next_coder{"IQ1_M", 29'608'446'496, 50.3e9 / 2, 256,
                                                  "ISTA-DASLab/Qwen3.8-Flash-Next-GSQ-RCO-Coder-GGUF"};

/// The file's name in the form hf:owner/repo:quant.
std::string spec_of(const flash_next_file& file);

/// Why Flash-Next cannot run on this GPU, and the remedy. Empty if it can.
std::string fault_of(const graphics_card& card, const machine& pc);
/// The usable GPU with the most VRAM, or null if none is usable.
const graphics_card* best_card(const machine& pc);

/// The bytes a second that copies to the GPU reach in practice. 0 if its PCIe link is unknown.
double pcie_rate(const graphics_card& card);
/// The disk's bytes a second, as measured, or else as assumed for its kind.
double read_rate(const drive& models);

/// How one of Flash-Next's files would run on a machine.
struct estimate {
  flash_next_file file;
  double vram_share = 0, ram_share = 0;  ///< The share of all experts that each has room for.
  decode_time seconds;

  /// Whether decode never waits for the disk.
  bool fits() const { return seconds.disk == 0; }
  /// The range of decode speeds to expect, in tokens a second.
  double slowest() const { return calibration::slowest_factor / seconds.total(); }
  double fastest() const { return calibration::fastest_factor / seconds.total(); }
};

estimate estimate_for(const machine& pc, const flash_next_file& file);

/// The bytes of RAM left for experts once other programs are closed. Negative if the rest does not fit.
double ram_for_experts(const machine& pc, const flash_next_file& file);

}  // namespace strata::detail::doctor
