#include "decoders.hpp"

#include <algorithm>

#include "strata/core/fail.hpp"
#include "strata/picture/read.hpp"

namespace strata::detail {
namespace {

/// The model's own preprocessor refuses a picture whose sides differ by more than this factor.
constexpr int most_aspect_ratio = 200;

struct file_format {
  std::string_view name;
  std::size_t offset;  ///< Of the signature.
  std::string_view signature;
  void (*decode)(decoding&);  ///< Null for a format that is recognised only to name it in the error.
};

constexpr file_format file_formats[] = {
    {"PNG", 0, "\x89PNG", decode_png}, {"JPEG", 0, "\xFF\xD8\xFF", decode_jpeg},
    {"WebP", 8, "WEBP", decode_webp},  {"GIF", 0, "GIF8", decode_gif},
    {"BMP", 0, "BM", decode_bmp},      {"HEIC, AVIF or video", 4, "ftyp", nullptr},
    {"TIFF", 0, "II*", nullptr},       {"TIFF", 0, {"MM\0*", 4}, nullptr},
    {"PDF", 0, "%PDF", nullptr},       {"SVG", 0, "<svg", nullptr},
};

}  // namespace

bool decoding::begin(std::int64_t width, std::int64_t height, int channels) {
  if (width < 1 || height < 1) refuse("it has no pixels");
  if (width > most_picture_pixels / height)
    fail<usage_error>("{} has {} x {} pixels, over the limit of {} million; scale it down", name, width,
                      height, most_picture_pixels / 1'000'000);
  if (std::max(width, height) > most_aspect_ratio * std::min(width, height))
    fail<usage_error>("{} has {} x {} pixels, so one side is over {} times the other; crop it", name, width,
                      height, most_aspect_ratio);
  picture.width = static_cast<int>(width);
  picture.height = static_cast<int>(height);
  if (!header_only) picture = bitmap(picture.width, picture.height, channels);
  return !header_only;
}

void decoding::refuse(std::string_view cause) const {
  fail<usage_error>("{} is a {} file that cannot be decoded ({}); save it again", name, format, cause);
}

void decode_any(decoding& job) {
  constexpr std::string_view cure = "give a PNG, JPEG, WebP, GIF or BMP file";
  for (const auto& [name, offset, signature, decode] : file_formats) {
    if (!job.file.substr(std::min(offset, job.file.size())).starts_with(signature)) continue;
    if (decode == nullptr) fail<usage_error>("{} is in the format {}; {}", job.name, name, cure);
    job.format = name;
    return decode(job);
  }
  fail<usage_error>("{} is {}; {}", job.name, job.file.empty() ? "empty" : "in an unknown format", cure);
}

bool run_unless_jumped(std::jmp_buf& escape, const std::function<void()>& calls) {
  if (setjmp(escape) != 0) return false;
  calls();
  return true;
}

}  // namespace strata::detail
