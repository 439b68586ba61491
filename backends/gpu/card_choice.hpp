#pragma once

#include <span>
#include <string>

#include "gpu/vendor.hpp"
#include "strata/core/error.hpp"
#include "strata/core/option_name.hpp"

namespace strata::detail::gpu {

/// How every message about a card ends.
inline std::string use_the_cpu() {
  return "or pass " + option_name("device", "cpu") + " to run without a GPU";
}

/// There is no driver, or the card that was asked for is absent or cannot run this build's kernels.
class no_usable_card : public error {
 public:
  explicit no_usable_card(const std::string& why) : error(why + ", " + use_the_cpu()), cause(why) {}

  std::string cause;  ///< With its cure, and without the advice to use the CPU.
};

/// The number of the card to use: `wanted` or, if that is `best_card`, the usable one with the most memory of
/// its own. Throws `no_usable_card`.
int choose_card(std::span<const vendor::listed_card> cards, int wanted);

}  // namespace strata::detail::gpu
