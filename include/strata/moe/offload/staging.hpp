#pragma once

#include <span>
#include <vector>

#include "strata/moe/offload/miss_planner.hpp"

namespace strata::detail {

/// The staging area: VRAM, borrowed during a prefill, that holds the uncached experts until they have run.
/// The current layer fills it from one end and the next layer from the other, so either can use whatever the
/// other leaves free.
class expert_staging {
 public:
  expert_staging(const expert_catalogue& catalogue, std::span<std::byte> room);

  /// Makes `moe_layer` the current layer and frees the VRAM that holds the previous layer's uncached experts.
  /// The GPU must be done with that layer.
  void begin_layer(int moe_layer);

  /// The expert's address in the staging area, or null if it has none.
  std::byte* find(int moe_layer, int expert) const { return side_of(moe_layer).places[expert]; }
  /// How many more experts of `moe_layer` there is room for.
  int room_for(int moe_layer) const;
  /// Assigns consecutive addresses to `experts`, in order. `moe_layer` is the current layer or the next.
  void place(int moe_layer, std::span<const miss> experts);

 private:
  struct side {
    std::size_t used = 0;
    std::vector<std::byte*> places;
  };

  const side& side_of(int moe_layer) const { return sides_[moe_layer % 2]; }

  const expert_catalogue& catalogue_;
  std::span<std::byte> room_;
  side sides_[2];
};

}  // namespace strata::detail
