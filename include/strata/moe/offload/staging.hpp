#pragma once

#include <span>
#include <vector>

#include "strata/moe/offload/miss_planner.hpp"

namespace strata::detail {

/// Device memory, borrowed for a prompt, in which the experts that the cache lacks wait to be run. The layer
/// at work grows from one end and the next layer from the other, so each may take what the other leaves.
class expert_staging {
 public:
  expert_staging(const expert_catalogue& catalogue, std::span<std::byte> room);

  /// Moves on to `moe_layer`, dropping the layer before it. The device must have finished with that.
  void begin_layer(int moe_layer);

  /// Null unless the expert is staged.
  std::byte* find(int moe_layer, int expert) const { return side_of(moe_layer).places[expert]; }
  /// How many more experts of `moe_layer` there is room for.
  int room_for(int moe_layer) const;
  /// Gives them places, side by side in this order. `moe_layer` is the one at work or the next.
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
