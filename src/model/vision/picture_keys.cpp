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

}  // namespace strata::detail
