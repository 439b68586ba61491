#pragma once

// How tokens are sampled where the user does not say. The command line and the server both start from this.

#include <optional>

#include "strata/generation.hpp"

namespace strata::detail {

class metadata;

struct sampling_advice {
  sampling_options usual;
  sampling_options without_thinking;
};

/// What the model's publisher advises, from the file's `general.sampling.*` keys. Mild sampling fills the
/// gaps.
sampling_advice advised_sampling(const metadata& keys);

/// The sampling of one reply, before the user's other settings are applied. `thinking_is_off` is for a model
/// that could think, and whose prompt does not let it. `temperature` is the user's, if there is one.
sampling_options default_sampling(const sampling_advice& advised, bool thinking_is_off,
                                  std::optional<float> temperature);

}  // namespace strata::detail
