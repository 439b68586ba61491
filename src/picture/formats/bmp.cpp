#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "decoders.hpp"

// BMP has no library of its own. Only that decoder of stb_image is compiled, so no file can reach its others.
#define STB_IMAGE_IMPLEMENTATION
#define STB_IMAGE_STATIC
#define STBI_ONLY_BMP
#define STBI_NO_STDIO
#define STBI_NO_LINEAR
#pragma GCC diagnostic ignored "-Wunused-function"
#include <stb/stb_image.h>

namespace strata::detail {
namespace {

/// The file as stb_image reads it. Given a buffer instead, it would take whatever lies past the end for
/// black.
struct bmp_source {
  std::string_view rest;
  bool ran_out = false;

  static int read(void* source, char* out, int count) {
    bmp_source& self = *static_cast<bmp_source*>(source);
    const auto copied = static_cast<int>(self.rest.copy(out, count));
    self.ran_out |= copied == 0;
    skip(source, copied);
    return copied;
  }
  static void skip(void* source, int count) {
    std::string_view& rest = static_cast<bmp_source*>(source)->rest;
    rest.remove_prefix(std::min<std::size_t>(count, rest.size()));
  }
  static int is_at_end(void* source) { return static_cast<bmp_source*>(source)->rest.empty() ? 1 : 0; }
};

constexpr stbi_io_callbacks bmp_callbacks{bmp_source::read, bmp_source::skip, bmp_source::is_at_end};

}  // namespace

void decode_bmp(decoding& job) {
  int width = 0, height = 0, channels = 0;
  bmp_source source{job.file};
  if (stbi_info_from_callbacks(&bmp_callbacks, &source, &width, &height, &channels) == 0)
    job.refuse("it is compressed, or its header is damaged");
  // A negative height means that the rows are stored from the top.
  if (!job.begin(width, std::abs(std::int64_t{height}), channels)) return;
  // Each pixel takes at least a bit.
  if (job.picture.bytes() / channels > 8 * job.file.size()) job.refuse(cut_short);

  source = {job.file};
  const std::unique_ptr<stbi_uc, decltype(&stbi_image_free)> pixels(
      stbi_load_from_callbacks(&bmp_callbacks, &source, &width, &height, nullptr, channels), stbi_image_free);
  if (source.ran_out) job.refuse(cut_short);
  if (!pixels) job.refuse(stbi_failure_reason());
  std::memcpy(job.picture.pixels.get(), pixels.get(), job.picture.bytes());
}

}  // namespace strata::detail
