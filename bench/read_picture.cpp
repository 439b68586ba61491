// Times the decoding and resizing of picture files. Usage: bench-read-picture FILE...

#include <fmt/core.h>

#include <algorithm>
#include <span>

#include "strata/core/sizes.hpp"
#include "strata/core/stopwatch.hpp"
#include "strata/os/file.hpp"
#include "strata/picture/read.hpp"

int main(int count, char** words) try {
  using namespace strata;
  for (const char* path : std::span(words + 1, count - 1)) {
    const std::string file = detail::read_whole_file(path, detail::gib);
    double best = 1e30;
    for (int repeat = 0; repeat < 5; ++repeat) {
      const detail::stopwatch watch;
      read_picture(file, {}, path);
      best = std::min(best, watch.seconds());
    }
    const picture_measure size = measure_picture(file, {});
    fmt::print("{}: {:.1f} megapixels to {} tokens in {:.3f} s\n", path, size.pixels / 1e6, size.tokens,
               best);
  }
} catch (const std::exception& problem) {
  std::fprintf(stderr, "%s\n", problem.what());
  return 1;
}
