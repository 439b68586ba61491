#pragma once

// The expert catalogue: where each routed expert's weights are in the model's files.

#include <array>
#include <cstdint>
#include <vector>

#include "strata/backend/shapes.hpp"

namespace strata::detail {

class file;

/// The file location of one matrix (gate, up or down) for all the experts of a MoE layer.
struct expert_part {
  const file* source = nullptr;
  std::uint64_t first = 0;        ///< The file offset of expert 0's matrix.
  std::uint64_t stride = 0;       ///< Bytes from one expert's matrix to the next one's.
  std::size_t bytes = 0;          ///< The size of one expert's matrix.
  std::size_t packed_offset = 0;  ///< Its offset in a packed expert, which holds all three in one block.

  std::uint64_t offset_of(int expert) const { return first + stride * static_cast<std::uint64_t>(expert); }
};

/// One MoE layer's routed experts. `expert_id::layer` is an index into the catalogue of these.
struct layer_experts {
  expert_shape shape;
  std::array<expert_part, 3> parts;

  std::size_t packed_bytes() const { return shape.packed_bytes() * static_cast<std::size_t>(shape.count); }
};

using expert_catalogue = std::vector<layer_experts>;

/// The size in bytes of the largest expert, with its three matrices packed in one block, and the total size
/// of all experts.
std::size_t largest_expert(const expert_catalogue& catalogue);
std::uint64_t total_bytes(const expert_catalogue& catalogue);

/// The files that hold the experts, without duplicates.
std::vector<const file*> files_of(const expert_catalogue& catalogue);

}  // namespace strata::detail
