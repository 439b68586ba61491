#pragma once

#include <cstdint>

namespace strata {

/// An index into a model's vocabulary.
using token_id = std::int32_t;

/// One routed expert of a model.
struct expert_id {
  std::int32_t layer = 0;
  std::int32_t index = 0;

  friend bool operator==(expert_id, expert_id) = default;
};

}  // namespace strata
