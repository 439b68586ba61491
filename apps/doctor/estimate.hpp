#pragma once

// How fast Flash-Next would write on a machine that has not downloaded it. docs/doctor.md has the
// assumptions.

#include "doctor/machine.hpp"

namespace strata::app::doctor {

/// Sizes are in bytes.
struct flash_next_file {
  std::string_view quant;
  double weights = 0;  ///< The first shard.
  double experts = 0;  ///< Part of `weights`.

  /// With the second shard, which is the n-gram table, and the draft layer. Both are the same for all.
  double download() const { return weights + 28'800'138'432 + 1.91e9; }
};

/// ISTA-DASLab's files, from the smallest to the best.
inline constexpr flash_next_file flash_next_files[] = {{"Q2_0", 37'623'740'192, 34.0e9},
                                                       {"IQ2_XS", 39'225'954'592, 35.5e9},
                                                       {"IQ3_XXS", 47'039'860'096, 42.9e9},
                                                       {"IQ3_S", 54'817'524'224, 50.3e9}};

/// As a command line names it.
std::string spec_of(const flash_next_file& file);

/// Why Flash-Next cannot run on the card, and the cure. Empty if it can.
std::string fault_of(const graphics_card& card, const machine& pc);
/// The one with the most VRAM among those with no fault, or null.
const graphics_card* best_card(const machine& pc);

/// What is delivered in practice. Zero if the link is unknown.
double pcie_rate(const graphics_card& card);
/// As measured, or else as is usual for its kind.
double read_rate(const drive& models);

struct estimate {
  flash_next_file file;
  double vram_share = 0, ram_share = 0;  ///< Of the experts, that each has room for.
  /// A token's time without drafts: the card's work, the CPU's and the link's, and waiting for the drive.
  double card_seconds = 0, host_seconds = 0, drive_seconds = 0;

  bool fits() const { return drive_seconds == 0; }
  /// In tokens a second.
  double slowest() const { return 0.6 / seconds(); }
  double fastest() const { return 1.4 / seconds(); }

 private:
  double seconds() const { return card_seconds + host_seconds + drive_seconds; }
};

estimate estimate_for(const machine& pc, const flash_next_file& file);

/// What the experts may have of the RAM once other programs are closed.
double ram_for_experts(const machine& pc, const flash_next_file& file);

}  // namespace strata::app::doctor
