#pragma once

// Chooses the GPU to run on, and reports when there is none or it lacks memory.

#include <span>
#include <string>

#include "gpu/vendor.hpp"
#include "strata/core/error.hpp"
#include "strata/core/option_name.hpp"

namespace strata::detail::gpu {

/// The advice with which every error message about a GPU ends.
inline std::string use_the_cpu() {
  return "or pass " + option_name("device", "cpu") + " to run without a GPU";
}

/// There is no driver, or the card that was asked for is absent or cannot run this build's kernels.
class no_usable_card : public error {
 public:
  explicit no_usable_card(const std::string& why) : error(why + ", " + use_the_cpu()), cause(why) {}

  std::string cause;  ///< The problem and its remedy, without the advice to use the CPU.
};

/// Both throw `error`. `job` completes "the GPU has too little free memory to ...".
[[noreturn]] void refuse_for_lack_of_vram(std::string_view job);
[[noreturn]] void refuse_to_pin(std::size_t bytes);

/// Returns the index of the GPU to use: `wanted` or, if that is `best_card`, the usable one with the most
/// dedicated memory. Throws `no_usable_card`.
int choose_card(std::span<const vendor::listed_card> cards, int wanted);

}  // namespace strata::detail::gpu
