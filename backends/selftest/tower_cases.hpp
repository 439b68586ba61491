#pragma once

// Runs each of the vision tower's operations on seeded inputs, and returns all that it wrote.

#include "selftest/workbench.hpp"

namespace strata::detail::selftest {

/// A random picture, with a random residual, in a tower of random weights.
template <class Bench>
class tower_case {
 public:
  /// The picture has `rows` by `columns` patches.
  tower_case(Bench& bench, const tower_shape& shape, int rows, int columns)
      : bench_(bench),
        width_(shape.width),
        patches_(rows * columns),
        picture_{shape, rows, columns, bench.upload(random_.floats(patches_ * width_, 2, 0.5F))},
        window_(
            bench.window_of(pass::prefill, patches_, bench.backend.tower_workspace_bytes(shape, patches_))) {}

  std::vector<float> input() {
    std::vector<std::uint8_t> pixels(patches_ * patch_values);
    for (std::uint8_t& byte : pixels) byte = static_cast<std::uint8_t>(random_.bits());
    const int side = picture_.shape.table_side;
    bench_.backend.run(window_, tower_input_op{picture_, bench_.upload(pixels), linear(patch_values, width_),
                                               bench_.upload(random_.floats(side * side * width_))});
    return residual();
  }

  /// Returns only what the block adds to the residual, which the rest of the residual would dwarf.
  std::vector<float> block() {
    const std::vector<float> before = residual();
    const int inner = picture_.shape.inner;
    bench_.backend.run(
        window_, tower_block_op{picture_, norm(), linear(width_, 3 * width_), linear(width_, width_), norm(),
                                linear(width_, inner), linear(inner, width_)});
    std::vector<float> added = residual();
    for (std::size_t i = 0; i < added.size(); ++i) added[i] -= before[i];
    return added;
  }

  std::vector<float> output() {
    const int merged = patches_per_token * width_, output = picture_.shape.output;
    const int count = patches_ / patches_per_token * output;
    float* out = bench_.poisoned(count);
    bench_.backend.run(
        window_, tower_output_op{picture_, norm(), linear(merged, merged), linear(merged, output), out});
    return bench_.download(out, count);
  }

 private:
  std::vector<float> residual() { return bench_.download(picture_.residual, patches_ * width_); }

  /// The gains give a matmul results of about 1.5, so that attention is far from uniform and RoPE matters.
  layer_norm norm() {
    const float gain = 1.5F / random_source::weight_size / std::sqrt(static_cast<float>(width_));
    return {bench_.upload(random_.floats(width_, gain / 4, gain)), bench_.upload(random_.floats(width_))};
  }

  linear_layer linear(int columns, int rows) {
    return {{bench_.upload(random_.weights(weight_format::bf16, rows * columns)), weight_format::bf16, rows,
             columns},
            bench_.upload(random_.floats(rows, 0.1F))};
  }

  Bench& bench_;
  random_source random_{5};
  int width_, patches_;
  tower_pass picture_;
  window window_;
};

inline tower_shape tower_shape_of(int heads, int head_size, int inner) {
  return {heads * head_size, heads, inner, 7, 40, 1e-6F, {0.5F, 0.4F, 0.6F}, {0.5F, 0.25F, 0.75F}};
}

}  // namespace strata::detail::selftest
