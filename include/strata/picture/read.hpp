#pragma once

// Turns picture files into what a vision model reads. Link `strata::serve`.

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "strata/core/ids.hpp"
#include "strata/core/image.hpp"

namespace strata {

/// The most pixels that a picture's file may hold.
inline constexpr std::int64_t most_picture_pixels = 120'000'000;

/// A picture is resized, keeping its shape as far as whole tokens allow, to between these numbers of tokens.
struct picture_budget {
  int min_tokens = 64;
  int max_tokens = 1024;
};

struct picture_measure {
  std::int64_t pixels = 0;  ///< In the file.
  int tokens = 0;           ///< After resizing.
};

/// Reads only the header of a picture's file, and throws as `read_picture` does for what that shows.
picture_measure measure_picture(std::string_view file, const picture_budget& budget,
                                std::string_view name = "the picture");

/// Decodes the bytes of a PNG, JPEG, WebP, GIF or BMP file; of an animation, its first frame. The picture is
/// turned upright, laid over white, and resized with a bicubic filter. Throws `usage_error`, calling it
/// `name`, if the file is damaged, in another format or too large. Any thread may call it.
image read_picture(std::string_view file, const picture_budget& budget,
                   std::string_view name = "the picture");

/// Takes each `pad` token in `prompt` for the next of `pictures`, and repeats it once for each of that
/// picture's tokens. Returns the pictures' places, for `generation_request::images`. Throws `usage_error`
/// unless there are as many pad tokens as pictures.
std::vector<prompt_image> place_pictures(std::vector<token_id>& prompt, token_id pad,
                                         std::span<const std::shared_ptr<const image>> pictures);

}  // namespace strata
