// Times the vision tower within the engine, from the pixels in RAM to the embeddings back in RAM, with the
// copies of its weights to the GPU. Prints a line of JSON for each of a few random square pictures.
// picture_race.py runs it.

#include <fmt/core.h>

#include <algorithm>
#include <random>

#include "strata/runtime/model_runner.hpp"
#include "strata/strata.hpp"

namespace {

void time_pictures(std::span<char*> arguments) {
  const int side = std::stoi(arguments[2]), repeats = std::stoi(arguments[3]);
  strata::engine_options options{.max_context = side * side + 256, .window_rows = 1};
  options.mmproj_file = arguments[1];
  options.image_tokens = side * side;
  if (const std::uint64_t vram_gib = std::stoull(arguments[4])) options.vram_limit = vram_gib << 30;
  if (arguments[5] == std::string_view("avx2")) options.isa = strata::instruction_set::avx2;
  strata::any_engine engine = strata::open_engine(arguments[0], options);
  fmt::print(stderr, "{}\n", engine.summary());

  const strata::token_id pad =
      engine.detail_runner().model().vision.value_or(strata::detail::vision_description{}).pad_token;
  const int pixels = side * strata::image::token_side;
  std::minstd_rand random(1);
  for (int repeat = 0; repeat < repeats; ++repeat) {
    std::vector<std::uint8_t> rgb(std::size_t{3} * pixels * pixels);
    std::ranges::generate(rgb, [&] { return static_cast<std::uint8_t>(random() >> 8); });
    const auto picture = std::make_shared<strata::image>(pixels, pixels, std::move(rgb));
    const strata::generation_timings timings = engine
                                                   .generate({.prompt = std::vector(picture->tokens(), pad),
                                                              .max_new_tokens = 1,
                                                              .images = {{0, picture}}})
                                                   .timings;
    fmt::print("{{\"encoded\": {}, \"seconds\": {}}}\n", timings.encoded_images, timings.image_seconds);
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 7) {
    fmt::print(stderr, "usage: bench-tower MODEL MMPROJ TOKENS_A_SIDE REPEATS VRAM_GIB|0 avx2|any\n");
    return 2;
  }
  try {
    time_pictures({argv + 1, argv + argc});
  } catch (const std::exception& problem) {
    fmt::print(stderr, "bench-tower: {}\n", problem.what());
    return 1;
  }
}
