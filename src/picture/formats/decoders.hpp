#pragma once

// One decoder for each file format. Each is a thin layer over that format's usual library.

#include <csetjmp>
#include <functional>
#include <string>
#include <string_view>

#include "../bitmap.hpp"

namespace strata::detail {

/// A file that is being decoded, and the results.
struct decoding {
  std::string_view file;
  std::string_view name;  ///< What messages call the file.
  bool header_only = false;

  std::string_view format{};
  /// With `header_only` it has just the size. Otherwise the rows are as the file stores them, not yet
  /// upright.
  bitmap picture{};
  std::string exif{};

  /// A decoder calls this as soon as it knows the size, and before its library allocates by it. Throws for a
  /// size past the limits. Allocates `picture` and returns true if the decoder is to go on.
  bool begin(std::int64_t width, std::int64_t height, int channels);
  /// Throws a `usage_error` that quotes the library's `cause`.
  [[noreturn]] void refuse(std::string_view cause) const;
};

void decode_png(decoding& job);
void decode_jpeg(decoding& job);
void decode_webp(decoding& job);
void decode_gif(decoding& job);
void decode_bmp(decoding& job);

/// Calls the decoder that the file's first bytes ask for.
void decode_any(decoding& job);

/// libpng and libjpeg report an error by `longjmp`. This runs `calls`, and returns false if they jumped to
/// `escape`. A jump skips destructors, so `calls` must make no object that has one.
bool run_unless_jumped(std::jmp_buf& escape, const std::function<void()>& calls);

inline constexpr const char* cut_short = "the file is cut short";

}  // namespace strata::detail
