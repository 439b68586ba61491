#pragma once

// Default sampling options, for whatever the user does not set. The command line and the server both use
// them.

#include <optional>

#include "strata/generation.hpp"

namespace strata::detail {

class metadata;

struct sampling_advice {
  sampling_options usual;
  sampling_options without_thinking;
};

/// Returns the sampling options that the model's publisher recommends in the file's `general.sampling.*`
/// keys. Missing keys get moderate defaults.
sampling_advice advised_sampling(const metadata& keys);

/// Returns the sampling options for one reply, before the user's other settings are applied.
/// `thinking_is_off` means that the model supports thinking but the prompt disables it. `temperature` is the
/// user's, if given.
sampling_options default_sampling(const sampling_advice& advised, bool thinking_is_off,
                                  std::optional<float> temperature);

}  // namespace strata::detail
