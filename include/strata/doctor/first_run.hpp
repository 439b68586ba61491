#pragma once

// The models that a new user is offered to choose from.

#include "strata/doctor/advice.hpp"

namespace strata::detail::doctor {

struct offered_model {
  std::string spec;  ///< In the form hf:owner/repo[:quant].
  std::string description;
};

/// Returns the small model and, if the disk has room for it, the Flash-Next file that suits this PC with this
/// build. The default comes first. That is Flash-Next, unless it would decode more slowly than people read.
std::vector<offered_model> models_to_offer(machine pc);

}  // namespace strata::detail::doctor
