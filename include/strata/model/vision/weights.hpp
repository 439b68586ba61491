#pragma once

// The vision tower's weights. They stay in pinned RAM, in parts that can be copied to a GPU one at a time:
// the patch embedding, then each block, then the merger.

#include <variant>

#include "strata/backend/carver.hpp"
#include "strata/model/vision/description.hpp"
#include "strata/os/range_reader.hpp"

namespace strata::detail {

inline int part_count(const vision_description& tower) { return static_cast<int>(tower.blocks.size()) + 2; }

/// The layout of one part's weights, in RAM or on the device.
class tower_part {
 public:
  tower_part(carver& room, const vision_description& tower, int index);

  /// Reads the weights into their places, which must be in RAM. Matrices become BF16 and all else float32.
  void load(const model_file& file, const task_sharer& share) const;

  /// The operation that runs this part. Only its weights are filled in.
  std::variant<tower_input_op, tower_block_op, tower_output_op> operation;

 private:
  struct placed_tensor {
    const tensor_info* tensor;
    const tensor_info* addend;  ///< If not null, another tensor that is added to the first.
    weight_format format;
    std::byte* to;
  };

  const float* floats(carver& room, const tensor_info* tensor);
  layer_norm norm(carver& room, const biased_tensor& source);
  linear_layer linear(carver& room, const biased_tensor& source, const tensor_info* addend = nullptr);

  std::vector<placed_tensor> tensors_;
};

/// The places of all the parts in RAM. With a null `tower` there are none.
struct tower_weights {
  tower_weights(carver& room, const vision_description* tower);

  void load(const vision_description& tower, const task_sharer& share,
            const progress_callback& progress) const;

  std::vector<std::span<std::byte>> parts;
};

}  // namespace strata::detail
