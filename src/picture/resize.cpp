#include "resize.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

namespace strata::detail {
namespace {

/// Weights are fixed-point numbers with this many bits after the point. A weighted sum of bytes then fits in
/// 32 bits, with room for the filter's overshoot.
constexpr int weight_bits = 22;
constexpr std::int32_t half = 1 << (weight_bits - 1);

/// Keys' cubic convolution kernel, with a = -0.5.
double cubic(double distance) {
  constexpr double a = -0.5;
  const double x = std::abs(distance);
  if (x < 1) return ((a + 2) * x - (a + 3)) * x * x + 1;
  return x < 2 ? (((x - 5) * x + 8) * x - 4) * a : 0;
}

/// The input pixels that make up one output pixel, along one side.
struct taps {
  int first = 0;
  std::vector<std::int32_t> weights;
};

taps taps_for(int index, int inputs, int outputs) {
  const double scale = static_cast<double>(inputs) / outputs, stretch = std::max(scale, 1.0);
  const double centre = (index + 0.5) * scale;
  taps made{.first = std::max(0, static_cast<int>(std::floor(centre - 2 * stretch + 0.5)))};
  const int end = std::min(inputs, static_cast<int>(std::floor(centre + 2 * stretch + 0.5)));
  std::vector<double> weights;
  for (int at = made.first; at < end; ++at) weights.push_back(cubic((at - centre + 0.5) / stretch));
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  for (const double weight : weights)
    made.weights.push_back(static_cast<std::int32_t>(std::lround(weight / total * (1 << weight_bits))));
  return made;
}

std::uint8_t to_byte(std::int32_t sum) {
  return static_cast<std::uint8_t>(std::clamp(sum >> weight_bits, 0, 255));
}

}  // namespace

bitmap with_width(bitmap picture, int width) {
  if (width == picture.width) return picture;
  std::vector<taps> columns(width);
  for (int column = 0; column < width; ++column) columns[column] = taps_for(column, picture.width, width);
  bitmap resized(width, picture.height, 3);
  std::uint8_t* out = resized.pixels.get();
  for (int row = 0; row < picture.height; ++row) {
    for (const auto& [first, weights] : columns) {
      const std::uint8_t* in = picture.row(row) + 3 * first;
      std::int32_t red = half, green = half, blue = half;
      for (const std::int32_t weight : weights) {
        red += *in++ * weight;
        green += *in++ * weight;
        blue += *in++ * weight;
      }
      *out++ = to_byte(red);
      *out++ = to_byte(green);
      *out++ = to_byte(blue);
    }
  }
  return resized;
}

bitmap with_height(bitmap picture, int height) {
  if (height == picture.height) return picture;
  bitmap resized(picture.width, height, 3);
  std::vector<std::int32_t> sums(picture.row_bytes());
  for (int row = 0; row < height; ++row) {
    const taps rows = taps_for(row, picture.height, height);
    std::ranges::fill(sums, half);
    const std::uint8_t* in = picture.row(rows.first);
    for (const std::int32_t weight : rows.weights)
      for (std::int32_t& sum : sums) sum += *in++ * weight;
    std::ranges::transform(sums, resized.row(row), to_byte);
  }
  return resized;
}

}  // namespace strata::detail
