#include "strata/moe/offload/buffers.hpp"

#include "strata/moe/prefetch/posted_logits.hpp"

namespace strata::detail {

std::size_t largest_layer(const expert_catalogue& catalogue, int moe_layers) {
  std::size_t bytes = 0;
  for (int moe_layer = 0; moe_layer < moe_layers; ++moe_layer)
    bytes = std::max(bytes, catalogue[moe_layer].packed_bytes());
  return bytes;
}

group_lists::group_lists(carver& room, const expert_shape& shape, int rows) {
  const std::size_t start = room.used();
  const std::size_t selections = static_cast<std::size_t>(rows) * shape.top_k;
  groups = room.take<expert_group>(shape.count);
  order = room.take<std::int32_t>(selections);
  host_rows = room.take<std::int32_t>(selections);
  bytes = room.used() - start;
}

exchange_buffers::exchange_buffers(carver& room, const expert_catalogue& catalogue, const expert_shape& shape,
                                   bool tiered, int chunk, int host_selections)
    : mailboxes(room.take<expert_mailbox>(catalogue.size())),
      alarm(room.take<step_alarm>(1)),
      logits(room.take<float>(catalogue.size() * posted_logits::room_for(shape))),
      inputs(room.take<float>(std::size_t{1} * std::max(tiered ? chunk : 0, max_decode_rows) * shape.width)),
      outputs(room.take<float>(std::size_t{1} *
                               std::max(tiered ? host_selections : 0, max_decode_selections) * shape.width)),
      sums(room.take<float>(std::size_t{tiered ? 2U : 0U} * max_decode_rows * shape.inner)),
      prefill_selections(room.take<std::int32_t>(static_cast<std::size_t>(chunk) * shape.top_k)),
      lists(room, shape, chunk),
      upload_bounce(room.take<std::byte>(tiered ? bounce_slots * largest_expert(catalogue) : 0)),
      fetch_bounce(room.take<std::byte>(tiered ? bounce_slots * largest_expert(catalogue) : 0)) {}

}  // namespace strata::detail
