#pragma once

// Loading a model's dense weights, which are all but the routed experts and the embedding tables.

#include "strata/backend/carver.hpp"
#include "strata/backend/concept.hpp"
#include "strata/model/description.hpp"
#include "strata/model/head_signs.hpp"
#include "strata/os/range_reader.hpp"

namespace strata::detail {

/// Reads the dense weights from disk in the order of `model_description::weights`, with asynchronous
/// read-ahead.
class weight_stream {
 public:
  /// `share` spreads the copying out of the read buffers over threads.
  weight_stream(const model_description& model, task_sharer share);

  /// Returns the next weight's bytes, dequantised if it is marked `as_floats`. Valid until the next call.
  const std::byte* next();

 private:
  struct pending_weight {
    page_buffer rows;
    std::size_t missing_bytes;
  };

  void read_ahead();

  const model_description& model_;
  std::deque<pending_weight> pending_;  ///< Reads in flight, starting with the next weight to return.
  std::size_t returned_ = 0;
  std::size_t pending_bytes_ = 0;
  page_buffer rows_;
  std::vector<float> floats_;
  range_reader reader_;
};

/// The addresses of a model's dense weights in device memory, one after another in the order of their ids.
/// The constructor only assigns them; `load` fills them.
class dense_weights {
 public:
  dense_weights(carver& room, const model_description& model, const backend_sizes& sizes);

  /// For a weight that the model lacks, these return an empty matrix and a null pointer.
  matrix operator[](weight_id id) const { return id ? placed_[id.index] : matrix{}; }
  const float* floats(weight_id id) const { return reinterpret_cast<const float*>((*this)[id].data); }
  const float* rope_frequencies(bool sliding) const {
    return reinterpret_cast<const float*>((sliding ? sliding_rope_ : rope_).data);
  }

  /// Null unless the draft layer uses a shortlist.
  const std::uint32_t* head_signs() const { return head_signs_; }

  template <backend Backend>
  void load(Backend& device, const model_description& model, const progress_callback& progress) const {
    const auto put_floats = [&](const matrix& to, const void* from) {
      device.upload(to.data, from, to.row_bytes() * to.rows);
    };
    if (rope_.columns > 0) put_floats(rope_, model.rope_frequencies.data());
    if (sliding_rope_.columns > 0) put_floats(sliding_rope_, model.sliding_rope_frequencies.data());
    std::uint64_t total = 0;
    for (const matrix& each : placed_) total += each.row_bytes() * each.rows;
    std::uint64_t done = 0;
    const auto share = [&](int count, const std::function<void(int)>& task) { device.for_each(count, task); };
    weight_stream stream(model, share);
    for (std::size_t i = 0; i < placed_.size(); ++i) {
      const std::byte* bytes = stream.next();
      if (model.weights[i].as_floats) {
        put_floats(placed_[i], bytes);
      } else {
        device.load_matrix(placed_[i], bytes);
      }
      if (head_signs_ && static_cast<int>(i) == model.head.index) {
        const std::vector<std::uint32_t> signs = detail::head_signs(placed_[i], bytes, share);
        device.upload(head_signs_, signs.data(), std::span(signs).size_bytes());
      }
      if (progress)
        progress("Loading dense weights", done += placed_[i].row_bytes() * placed_[i].rows, total);
    }
  }

 private:
  std::vector<matrix> placed_;
  matrix rope_, sliding_rope_;
  std::uint32_t* head_signs_ = nullptr;
};

}  // namespace strata::detail
