#pragma once

// What `vendor::list_cards` in calls.cpp shares with each vendor's cards.cpp.

#include <string>

#include "api.hpp"

namespace strata::detail::gpu {

cudaDeviceProp properties_of(int device);

// The vendor's cards.cpp defines the next two.

/// Is called before any other call to the runtime. Throws `no_usable_card` if the driver cannot be used.
void prepare_driver();

/// Says why this build cannot run on the GPU, and what to do about it. Empty if it can.
std::string problem_with(const cudaDeviceProp& properties);

}  // namespace strata::detail::gpu
