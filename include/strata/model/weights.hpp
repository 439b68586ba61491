#pragma once

#include "strata/backend/carver.hpp"
#include "strata/backend/concept.hpp"
#include "strata/model/description.hpp"

namespace strata::detail {

/// Where a model's dense weights lie in device memory.
class dense_weights {
 public:
  dense_weights(carver& room, const model_description& model, const backend_sizes& sizes);

  /// A weight that the model lacks has no rows, and null floats.
  matrix operator[](weight_id id) const { return id ? placed_[id.index] : matrix{}; }
  const float* floats(weight_id id) const { return reinterpret_cast<const float*>((*this)[id].data); }
  const float* rope_frequencies() const { return reinterpret_cast<const float*>(rope_.data); }

  template <backend Backend>
  void load(Backend& device, const model_description& model, const progress_callback& progress) const {
    const auto put_floats = [&](const matrix& to, const void* from) {
      device.copy(queue::transfer, to.data, from, to.row_bytes() * to.rows);
      device.wait(device.mark(queue::transfer));
    };
    put_floats(rope_, model.rope_frequencies.data());
    std::uint64_t total = 0;
    for (const matrix& each : placed_) total += each.row_bytes() * each.rows;
    std::uint64_t done = 0;
    std::vector<std::byte> bytes;
    for (std::size_t i = 0; i < placed_.size(); ++i) {
      read(model.weights[i], bytes);
      if (model.weights[i].as_floats) {
        put_floats(placed_[i], bytes.data());
      } else {
        device.load_matrix(placed_[i], bytes.data());
      }
      if (progress)
        progress("Loading dense weights", done += placed_[i].row_bytes() * placed_[i].rows, total);
    }
  }

 private:
  /// Leaves a weight's rows at the start of `bytes`, decoded if it is wanted as floats.
  static void read(const weight_source& source, std::vector<std::byte>& bytes);

  std::vector<matrix> placed_;
  matrix rope_;
};

}  // namespace strata::detail
