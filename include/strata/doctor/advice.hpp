#pragma once

// The doctor's conclusions about a machine: a check of each part, the bottleneck, and the file to download.

#include "strata/doctor/estimate.hpp"

namespace strata::detail::doctor {

/// Recommended where no Flash-Next file suits the machine.
inline constexpr std::string_view small_model = "hf:ibm-granite/granite-3.1-1b-a400m-instruct";

enum class verdict { fine, warning, problem };

struct check {
  std::string subject;  ///< Card, PCIe, Build, CPU, RAM, Commit or Drive.
  std::string found;
  verdict result = verdict::fine;
  std::string remedy;  ///< Empty if the verdict is `fine`.
};

/// The part of the machine that most limits decode speed.
enum class bottleneck { card, vram, cpu, ram };

struct advice {
  std::vector<check> checks;
  std::vector<estimate> estimates;  ///< One for each of `flash_next_files`.
  std::optional<estimate> choice;   ///< The recommended file. Unset if even the smallest would be too slow.
  /// The Coder, if RAM or VRAM holds all its experts but not all those of the smallest whole model.
  std::optional<estimate> coder;
  bottleneck limit = bottleneck::cpu;
  std::string limit_in_words;
};

/// Recommends the most accurate file that fits on the disk, whose experts fit in memory, and that should
/// decode at least 20 tokens a second. If there is none, it recommends the smallest.
advice advise(const machine& pc);

/// The back end that can use this GPU: cuda, hip or sycl.
std::string_view backend_for(const graphics_card& card);
/// Whether the file is downloaded already, or the disk has room for it.
bool has_room_for(const machine& pc, const flash_next_file& file);

std::string_view name_of(verdict result);
std::string_view name_of(bottleneck limit);

}  // namespace strata::detail::doctor
