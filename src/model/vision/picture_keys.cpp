#include "strata/model/vision/picture_keys.hpp"

#include <xxhash.h>

#include <algorithm>

#include "strata/core/fail.hpp"

namespace strata::detail {
namespace {

// The bits of a picture key, which session files store. The rest are of the hash.
constexpr std::uint32_t key_bit = 1U << 31;
constexpr std::uint32_t starts_picture = 1U << 30;
constexpr std::uint32_t starts_row = 1U << 29;

token_id key_of(const image& picture, std::uint64_t tower, int index) {
  const std::uint64_t hashed[] = {picture.hash()[0], picture.hash()[1], tower,
                                  static_cast<std::uint64_t>(index)};
  const auto hash = static_cast<std::uint32_t>(XXH3_64bits(hashed, sizeof hashed) % starts_row);
  return static_cast<token_id>(key_bit | (index == 0 ? starts_picture : 0) |
                               (index % picture.token_columns() == 0 ? starts_row : 0) | hash);
}

}  // namespace

std::vector<token_id> with_picture_keys(const model_description& model, std::span<const token_id> prompt,
                                        std::span<const prompt_image> images) {
  std::vector<token_id> keyed(prompt.begin(), prompt.end());
  if (images.empty()) return keyed;
  if (!model.vision)
    fail<usage_error>("this model has no vision tower to see pictures with; give {} its mmproj file",
                      option_name("mmproj_file"));
  const vision_description& tower = *model.vision;
  int previous_end = 0;
  for (const auto& [position, picture] : images) {
    if (!picture) fail<usage_error>("the picture at position {} is null; give an image", position);
    const int tokens = picture->tokens();
    if (tokens > tower.max_tokens)
      fail<usage_error>("a picture has {} tokens, over the limit of {}; shrink it, or raise {}", tokens,
                        tower.max_tokens, option_name("image_tokens"));
    if (position < previous_end || position > std::ssize(prompt) - tokens ||
        std::ranges::count(prompt.subspan(position, tokens), tower.pad_token) != tokens)
      fail<usage_error>(
          "the picture at position {} is not on {} pad tokens of its own; repeat token {} that often, and "
          "list "
          "the pictures in order",
          position, tokens, tower.pad_token);
    for (int index = 0; index < tokens; ++index)
      keyed[position + index] = key_of(*picture, tower.digest, index);
    previous_end = position + tokens;
  }
  return keyed;
}

rope_layout::rope_layout(std::span<const token_id> tokens) {
  for (int position = 0; position < std::ssize(tokens); ++position) {
    if (!is_picture_key(tokens[position])) continue;
    const auto bits = static_cast<std::uint32_t>(tokens[position]);
    if ((bits & starts_picture) != 0 || position == 0 || !is_picture_key(tokens[position - 1])) {
      pictures_.push_back({position, 1, 1, at(position).axes[0]});
      continue;
    }
    placed_picture& last = pictures_.back();
    if (last.columns == last.tokens && (bits & starts_row) == 0) ++last.columns;
    ++last.tokens;
  }
}

rope_position rope_layout::at(int position) const {
  const auto later = std::ranges::upper_bound(pictures_, position, {}, &placed_picture::position);
  if (later == pictures_.begin()) return {position, position, position};
  const auto [start, tokens, columns, origin] = *std::prev(later);
  const int index = position - start;
  if (index < tokens) return {origin, origin + index / columns, origin + index % columns};
  const int place = origin + std::max(ceil_div(tokens, columns), columns) + index - tokens;
  return {place, place, place};
}

void rope_layout::list(int first, int count, rope_position* out) const {
  for (int position = first - rope_history; position < first + count; ++position) *out++ = at(position);
}

}  // namespace strata::detail
