#include "strata/model/vision/weights.hpp"

#include <algorithm>

#include "strata/core/half.hpp"
#include "strata/quant/decode.hpp"

namespace strata::detail {
namespace {

std::size_t values_in(const tensor_info& tensor) {
  return tensor.shape[0] * tensor.shape[1] * tensor.shape[2] * tensor.shape[3];
}

std::vector<std::byte> contents_of(const model_file& file, const tensor_info* tensor) {
  std::vector<std::byte> bytes(tensor ? tensor->bytes : 0);
  if (tensor) file.read(*tensor, 0, bytes);
  return bytes;
}

}  // namespace

tower_part::tower_part(carver& room, const vision_description& tower, int index) {
  if (index == 0) {
    // The tower was made for video. A still picture is both frames, so the frames' matrices can be added.
    operation = tower_input_op{
        {}, nullptr, linear(room, tower.patch, tower.second_frame), floats(room, tower.position_table)};
  } else if (index + 1 < part_count(tower)) {
    const tower_block& block = tower.blocks[index - 1];
    operation = tower_block_op{{},
                               norm(room, block.attention_norm),
                               linear(room, block.qkv),
                               linear(room, block.attention_out),
                               norm(room, block.feed_forward_norm),
                               linear(room, block.up),
                               linear(room, block.down)};
  } else {
    operation = tower_output_op{{},
                                norm(room, tower.final_norm),
                                linear(room, tower.merger_up),
                                linear(room, tower.merger_down),
                                nullptr};
  }
}

const float* tower_part::floats(carver& room, const tensor_info* tensor) {
  auto* values = room.take<float>(values_in(*tensor));
  tensors_.push_back({tensor, nullptr, weight_format::f32, reinterpret_cast<std::byte*>(values)});
  return values;
}

layer_norm tower_part::norm(carver& room, const biased_tensor& source) {
  return {floats(room, source.weight), floats(room, source.bias)};
}

linear_layer tower_part::linear(carver& room, const biased_tensor& source, const tensor_info* addend) {
  const std::size_t values = values_in(*source.weight);
  const auto rows = static_cast<int>(values_in(*source.bias));
  const matrix weights{room.take<std::byte>(values * sizeof(bfloat16)), weight_format::bf16, rows,
                       static_cast<int>(values / rows)};
  tensors_.push_back({source.weight, addend, weights.format, weights.data});
  return {weights, floats(room, source.bias)};
}

void tower_part::load(const model_file& file, const task_sharer& share) const {
  constexpr std::size_t stretch = 4096;  // A multiple of every format's block size.
  for (const placed_tensor& each : tensors_) {
    if (each.tensor->format == each.format && !each.addend) {
      file.read(*each.tensor, 0, {each.to, each.tensor->bytes});
      continue;
    }
    const std::vector<std::byte> stored = contents_of(file, each.tensor);
    const std::vector<std::byte> added = contents_of(file, each.addend);
    const std::size_t total = values_in(*each.tensor);
    share(static_cast<int>(ceil_div(total, stretch)), [&](int task) {
      const std::size_t first = task * stretch;
      const auto count = static_cast<int>(std::min(stretch, total - first));
      float values[stretch], more[stretch];
      decode_row(each.tensor->format, &stored[bytes_of(each.tensor->format, first)], count, values);
      if (each.addend) {
        decode_row(each.addend->format, &added[bytes_of(each.addend->format, first)], count, more);
        for (int i = 0; i < count; ++i) values[i] += more[i];
      }
      if (each.format == weight_format::f32) {
        std::copy_n(values, count, reinterpret_cast<float*>(each.to) + first);
      } else {
        std::transform(values, values + count, reinterpret_cast<bfloat16*>(each.to) + first,
                       [](float value) { return to_bfloat16(value); });
      }
    });
  }
}

tower_weights::tower_weights(carver& room, const vision_description* tower) {
  for (int index = 0; tower && index < part_count(*tower); ++index) {
    const std::size_t bytes = measure<tower_part>(*tower, index);
    parts.emplace_back(room.take<std::byte>(bytes), bytes);
  }
}

void tower_weights::load(const vision_description& tower, const task_sharer& share,
                         const progress_callback& progress) const {
  const std::byte* start = parts.front().data();
  const auto bytes_through = [&](std::span<std::byte> part) { return part.data() + part.size() - start; };
  for (int index = 0; index < part_count(tower); ++index) {
    carver room(parts[index].data());
    tower_part(room, tower, index).load(*tower.file, share);
    if (progress)
      progress("Loading the vision tower", bytes_through(parts[index]), bytes_through(parts.back()));
  }
}

}  // namespace strata::detail
