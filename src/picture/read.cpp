#include "strata/picture/read.hpp"

#include <algorithm>
#include <cmath>
#include <mutex>
#include <utility>

#include "formats/decoders.hpp"
#include "orientation.hpp"
#include "resize.hpp"
#include "strata/core/fail.hpp"
#include "strata/core/wording.hpp"

namespace strata {
namespace detail {
namespace {

/// Pictures with more pixels than this are decoded one at a time, so that many requests at once cannot fill
/// the RAM.
constexpr std::int64_t large_picture_pixels = 4'000'000;

struct token_grid {
  int columns = 0, rows = 0;
};

/// The size to resize to, by the rule of the model's own preprocessor. It treats both sides alike, so a
/// picture has as many tokens upright as it has on its side.
token_grid grid_for(const bitmap& picture, const picture_budget& budget) {
  if (budget.min_tokens < 1 || budget.max_tokens < 1)
    fail<usage_error>("a picture's budget of tokens is under 1; raise it");
  constexpr double side = image::token_side;
  const double width = picture.width, height = picture.height;
  double columns = std::nearbyint(width / side), rows = std::nearbyint(height / side);  // Ties go to even.
  if (columns * rows > budget.max_tokens) {
    const double shrink = std::sqrt(height * width / (budget.max_tokens * side * side));
    columns = std::max(1.0, std::floor(width / shrink / side));
    rows = std::max(1.0, std::floor(height / shrink / side));
  } else if (const int least = std::min(budget.min_tokens, budget.max_tokens); columns * rows < least) {
    const double grow = std::sqrt(least * side * side / (height * width));
    columns = std::ceil(width * grow / side);
    rows = std::ceil(height * grow / side);
  }
  // That rule can overshoot for a very thin picture, or a very small budget.
  token_grid grid{static_cast<int>(columns), static_cast<int>(rows)};
  int& shorter = width < height ? grid.columns : grid.rows;
  int& longer = width < height ? grid.rows : grid.columns;
  shorter = std::min(shorter, budget.max_tokens);
  longer = std::min(longer, budget.max_tokens / shorter);
  return grid;
}

/// Lays a picture that has alpha over white, in place.
void remove_alpha(bitmap& picture) {
  if (picture.channels == 3) return;
  const std::uint8_t* const end = picture.pixels.get() + picture.bytes();
  std::uint8_t* out = picture.pixels.get();
  for (const std::uint8_t* in = out; in != end; in += 4) {
    const unsigned alpha = in[3], white = 255 * (255 - alpha);
    for (int channel = 0; channel < 3; ++channel)
      *out++ = static_cast<std::uint8_t>((in[channel] * alpha + white + 127) / 255);
  }
  picture.channels = 3;
}

/// Resizes the picture as it is stored, and only then turns it upright, which is far less work for a photo.
/// The passes round, so they keep the order that Pillow gives them for the upright picture: the width first,
/// unless the height loses over twice as many pixels.
image resized_upright(bitmap picture, token_grid grid, orientation turn) {
  int width = grid.columns * image::token_side, height = grid.rows * image::token_side;
  int width_loss = picture.width - width, height_loss = picture.height - height;
  if (turn.transposes) std::swap(width_loss, height_loss);
  const bool upright_height_first = height_loss > 0 && height_loss > 2 * width_loss;
  picture = upright_height_first != turn.transposes
                ? with_width(with_height(std::move(picture), height), width)
                : with_height(with_width(std::move(picture), width), height);
  if (turn.transposes) std::swap(width, height);
  return {width, height, upright_pixels(picture, turn)};
}

}  // namespace
}  // namespace detail

picture_measure measure_picture(std::string_view file, const picture_budget& budget, std::string_view name) {
  detail::decoding job{file, name, true};
  detail::decode_any(job);
  const auto [columns, rows] = detail::grid_for(job.picture, budget);
  return {std::int64_t{job.picture.width} * job.picture.height, columns * rows};
}

image read_picture(std::string_view file, const picture_budget& budget, std::string_view name) {
  static std::mutex large_pictures;
  std::unique_lock turn(large_pictures, std::defer_lock);
  if (measure_picture(file, budget, name).pixels > detail::large_picture_pixels) turn.lock();
  detail::decoding job{file, name};
  detail::decode_any(job);
  detail::remove_alpha(job.picture);
  const detail::token_grid grid = detail::grid_for(job.picture, budget);
  return detail::resized_upright(std::move(job.picture), grid, detail::orientation_in(job.exif));
}

std::vector<prompt_image> place_pictures(std::vector<token_id>& prompt, token_id pad,
                                         std::span<const std::shared_ptr<const image>> pictures) {
  if (const auto pads = std::ranges::count(prompt, pad); pads != std::ssize(pictures))
    detail::fail<usage_error>("the prompt has {} for {}; give it one for each",
                              detail::format_count(pads, "<|image_pad|> token"),
                              detail::format_count(std::ssize(pictures), "picture"));
  std::vector<prompt_image> places;
  std::vector<token_id> expanded;
  for (const token_id token : prompt) {
    if (token == pad) places.push_back({static_cast<int>(expanded.size()), pictures[places.size()]});
    expanded.insert(expanded.end(), token == pad ? places.back().picture->tokens() : 1, token);
  }
  prompt = std::move(expanded);
  return places;
}

}  // namespace strata
