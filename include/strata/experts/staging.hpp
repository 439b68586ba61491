#pragma once

#include <span>
#include <vector>

#include "strata/experts/miss_planner.hpp"

namespace strata::detail {

/// Device memory, borrowed for a prompt, in which the experts that the cache lacks wait to be run. The layer
/// at work grows from one end and the next layer from the other, so each may take what the other leaves.
class expert_staging {
 public:
  expert_staging(const expert_catalogue& catalogue, std::span<std::byte> room);

  /// Moves on to `bank`, dropping the layer before it. The device must have finished with that.
  void turn_to(int bank);

  /// Null unless the expert is staged.
  std::byte* find(int bank, int expert) const { return side_of(bank).places[expert]; }
  /// How many more experts of `bank` there is room for.
  int room_for(int bank) const;
  /// Gives them places, side by side in this order. `bank` is the one at work or the next.
  void place(int bank, std::span<const miss> experts);

 private:
  struct side {
    std::size_t used = 0;
    std::vector<std::byte*> places;
  };

  const side& side_of(int bank) const { return sides_[bank % 2]; }

  const expert_catalogue& catalogue_;
  std::span<std::byte> room_;
  side sides_[2];
};

}  // namespace strata::detail
