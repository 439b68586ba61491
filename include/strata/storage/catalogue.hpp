#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "strata/backend/shapes.hpp"

namespace strata::detail {

class file;

/// Where one matrix (gate, up or down) of each of a layer's experts lies.
struct expert_part {
  const file* source = nullptr;
  std::uint64_t first = 0;
  std::uint64_t stride = 0;
  std::size_t bytes = 0;
  std::size_t packed_offset = 0;

  std::uint64_t offset_of(int expert) const { return first + stride * static_cast<std::uint64_t>(expert); }
};

/// One layer's routed experts. `expert_id::layer` counts these.
struct layer_experts {
  expert_shape shape;
  std::array<expert_part, 3> parts;

  std::size_t packed_bytes() const { return shape.packed_bytes() * static_cast<std::size_t>(shape.count); }
};

using expert_catalogue = std::vector<layer_experts>;

/// The largest packed expert, and all of them together.
std::size_t largest_expert(const expert_catalogue& catalogue);
std::uint64_t total_bytes(const expert_catalogue& catalogue);

/// The files that hold the experts, each once.
std::vector<const file*> files_of(const expert_catalogue& catalogue);

}  // namespace strata::detail
