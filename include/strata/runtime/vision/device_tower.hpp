#pragma once

#include <utility>

#include "strata/backend/concept.hpp"
#include "strata/core/error.hpp"
#include "strata/core/image.hpp"
#include "strata/model/vision/weights.hpp"
#include "strata/runtime/stage/buffers.hpp"

namespace strata::detail {

/// Runs pictures through the vision tower on one device, a part of the tower at a time. If the buffers have
/// slots for weights, each part is copied there from RAM while the part before it runs.
template <backend Backend>
class device_tower {
 public:
  /// The references must outlive this.
  device_tower(Backend& device, const vision_description& tower, const tower_weights& weights,
               const tower_buffers& buffers)
      : device_(device), tower_(tower), weights_(weights), buffers_(buffers) {}
  device_tower(const device_tower&) = delete;
  device_tower& operator=(const device_tower&) = delete;

  /// The buffers are only borrowed, so no work may still be writing to them.
  ~device_tower() {
    try {
      device_.wait(arrived_);
      device_.wait(finished_);
    } catch (const error&) {  // NOLINT(bugprone-empty-catch): a failed device no longer accesses the buffers
    }
  }

  /// Queues the next part. Returns nothing until the last part has run, and then an embedding for each of the
  /// picture's tokens. Until then, every call must pass the same picture.
  std::vector<float> advance(const image& picture) {
    const int part = next_part_++;
    if (part == 0) {
      device_.upload(buffers_.pixels, picture.rgb().data(), picture.rgb().size());
      fetch(0);
    }
    device_.hold(queue::compute, arrived_);
    carver room(buffers_.slots[0] ? buffers_.slots[part % 2] : weights_.parts[part].data());
    std::visit([&](const auto& op) { run(picture, op); }, tower_part(room, tower_, part).operation);
    // The next part goes to the slot of the previous one, which must have finished.
    device_.wait(std::exchange(finished_, device_.mark(queue::compute)));
    if (next_part_ < part_count(tower_)) {
      fetch(next_part_);
      return {};
    }
    next_part_ = 0;
    std::vector<float> embeddings(static_cast<std::size_t>(picture.tokens()) * tower_.shape.output);
    device_.download(embeddings.data(), buffers_.embeddings, sizeof(float) * embeddings.size());
    return embeddings;
  }

 private:
  void fetch(int part) {
    if (!buffers_.slots[0]) return;
    const std::span<const std::byte> bytes = weights_.parts[part];
    device_.copy(queue::transfer, buffers_.slots[part % 2], bytes.data(), bytes.size());
    arrived_ = device_.mark(queue::transfer);
  }

  template <class Operation>
  void run(const image& picture, Operation op) {
    op.picture = {tower_.shape, picture.height() / patch_side, picture.width() / patch_side,
                  buffers_.residual};
    if constexpr (std::same_as<Operation, tower_input_op>) op.pixels = buffers_.pixels;
    if constexpr (std::same_as<Operation, tower_output_op>) op.out = buffers_.embeddings;
    const int patches = picture.tokens() * patches_per_token;
    // The memory plan refuses a tower for any other back end.
    if constexpr (vision_backend<Backend>)
      device_.run(
          window{pass::prefill, patches, patches, 0, nullptr, buffers_.workspace, buffers_.workspace_size},
          op);
  }

  Backend& device_;
  const vision_description& tower_;
  const tower_weights& weights_;
  const tower_buffers& buffers_;
  int next_part_ = 0;
  fence arrived_, finished_;  ///< After the latest copy of a part, and after the latest part's operation.
};

}  // namespace strata::detail
