#include "strata/moe/offload/staging.hpp"

#include <algorithm>

namespace strata::detail {

expert_staging::expert_staging(const expert_catalogue& catalogue, std::span<std::byte> room)
    : catalogue_(catalogue), room_(room) {
  for (side& each : sides_) each.places.resize(catalogue.empty() ? 0 : catalogue.front().shape.count);
}

void expert_staging::begin_layer(int moe_layer) {
  side& last = sides_[(moe_layer + 1) % 2];
  last.used = 0;
  std::ranges::fill(last.places, nullptr);
}

int expert_staging::room_for(int moe_layer) const {
  return static_cast<int>((room_.size() - sides_[0].used - sides_[1].used) /
                          catalogue_[moe_layer].shape.packed_bytes());
}

void expert_staging::place(int moe_layer, std::span<const miss> experts) {
  side& own = sides_[moe_layer % 2];
  const std::size_t each = catalogue_[moe_layer].shape.packed_bytes();
  const std::size_t bytes = each * experts.size();
  std::byte* next = room_.data() + (moe_layer % 2 == 0 ? own.used : room_.size() - own.used - bytes);
  own.used += bytes;
  for (const miss& one : experts) {
    own.places[one.expert] = next;
    next += each;
  }
}

}  // namespace strata::detail
