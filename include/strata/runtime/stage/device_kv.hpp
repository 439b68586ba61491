#pragma once

#include "strata/runtime/stage/arena.hpp"
#include "strata/runtime/stage/stage.hpp"

namespace strata::detail {

/// Implements `stage_kv` for one back end: copies KV pages and recurrent state between the device and RAM.
template <backend Backend>
class device_kv final : public stage_kv {
 public:
  device_kv(loaded_stage<Backend>& loaded, stage_arena<Backend>& arena)
      : device_(*loaded.device), model_(loaded.model), arena_(arena) {}

  bool has_room(int sequence, int pages) const override { return arena_.has_room(sequence, pages); }
  void want(int sequence, int pages) override { arena_.want(sequence, pages); }

  void load_state(int sequence, const std::byte* from) override {
    arena_.forget_cached_blocks(sequence);
    arena_.take_turn();
    if (from) return device_.upload(arena_.state(sequence), from, model_.state_bytes);
    device_.clear(arena_.state(sequence), model_.state_bytes);
  }

  void save_state(int sequence, std::byte* to) override {
    arena_.take_turn();
    device_.download(to, arena_.state(sequence), model_.state_bytes);
  }

  void load_page(int sequence, int page, const std::byte* from) override {
    arena_.take_turn();
    std::byte* to = arena_.page(sequence, page);
    device_.upload(to, from, model_.page_bytes);
    const attention_shape& shape = model_.shape.attention;
    for (std::size_t part = 0; shape.offload.holds(page) && part < model_.page_bytes;
         part += shape.page_bytes())
      device_.copy(queue::compute, shape.block_keys_copy(arena_.table_of(sequence), page) + part,
                   to + part + shape.block_keys_offset(), shape.block_keys_bytes());
  }

  void save_page(int sequence, int page, std::byte* to) override {
    arena_.take_turn();
    device_.download(to, arena_.page(sequence, page), model_.page_bytes);
  }

 private:
  Backend& device_;
  const model_description& model_;
  stage_arena<Backend>& arena_;
};

}  // namespace strata::detail
