#include "strata/moe/prefetch/drive_prefetcher.hpp"

#include <doctest/doctest.h>

namespace strata::detail {
namespace {

/// Has the even experts in RAM, and records the last list that it was asked to prefetch.
struct recording_storage final : any_storage {
  void submit(std::span<const expert_id> /*batch*/, read_purpose /*why*/) override {}
  bool ready(expert_id id) override { return id.index % 2 == 0; }
  expert_lease take(expert_id /*id*/, read_purpose /*why*/) override { return {}; }
  void anticipate(std::span<const expert_id> given, read_purpose /*why*/) override {
    predictions.assign(given.begin(), given.end());
  }

  std::vector<expert_id> predictions;
};

/// A trunk and a draft layer that each select one expert of eight. Every router prefers experts 0 and 2,
/// except where `raise_logit` is called.
struct long_model {
  static constexpr int moe_layers = 20;
  static constexpr expert_shape shape{8, 8, 8, 1, weight_format::f32, weight_format::f32, weight_format::f32};

  expert_catalogue catalogue = expert_catalogue(moe_layers + 1, layer_experts{.shape = shape});
  std::vector<const std::byte*> table = std::vector<const std::byte*>(catalogue.size() * shape.count);
  expert_cache cache{catalogue, 0, nullptr, table.data()};
  std::vector<float> room = std::vector<float>(catalogue.size() * posted_logits::room_for(shape));
  posted_logits logits{room.data(), shape, moe_layers, max_predictions};
  recording_storage storage;
  drive_prefetcher prefetcher{cache, storage, logits};

  long_model() {
    for (std::size_t at = 0; at < room.size(); at += shape.count) room[at] = room[at + 2] = 1;
  }

  void raise_logit(int moe_layer, std::ptrdiff_t set, int expert) const {
    logits.of(moe_layer)[set * logits_stride(shape, 1) + expert] = 2;
  }
  void update(int first, int last) {
    for (int moe_layer = first; moe_layer <= last; ++moe_layer) prefetcher.update(moe_layer, 1);
  }
};

}  // namespace

TEST_CASE_FIXTURE(long_model,
                  "a predicted expert that is not in RAM stays queued for reading until its layer runs") {
  raise_logit(1, 2, 5);
  raise_logit(2, 2, 6);
  update(0, 9);
  CHECK(storage.predictions == std::vector<expert_id>{{11, 5}});

  raise_logit(10, 1, 3);
  update(10, 10);
  CHECK(storage.predictions == std::vector<expert_id>{{11, 3}});
  update(11, 11);
  CHECK(storage.predictions.empty());
}

TEST_CASE_FIXTURE(long_model,
                  "disk prefetch pauses between steps, and then reads what the last step missed") {
  raise_logit(4, 0, 7);
  raise_logit(moe_layers, 0, 1);
  update(0, 14);
  CHECK(storage.predictions == std::vector<expert_id>{{4, 7}});
  update(15, moe_layers);
  CHECK(storage.predictions.empty());
  update(0, 0);
  CHECK(storage.predictions == std::vector<expert_id>{{4, 7}, {moe_layers, 1}});
}

}  // namespace strata::detail
