// logits: writes the logits at every position of the given tokens, as a NumPy file.

#include <fmt/format.h>

#include "common/find_model.hpp"
#include "output.hpp"
#include "request_flags.hpp"
#include "strata/os/staged_file.hpp"
#include "strata/runtime/schedule/job_output.hpp"

namespace strata::app {
namespace {

/// The .npy header (version 1.0) of a float32 matrix. The format requires a multiple of 64 bytes.
std::string npy_header(std::size_t rows, int columns) {
  constexpr std::size_t size = 128;
  std::string header("\x93NUMPY\x01\x00", 8);
  header += {static_cast<char>(size - 10), '\0'};
  header += fmt::format("{{'descr': '<f4', 'fortran_order': False, 'shape': ({}, {}), }}", rows, columns);
  header.resize(size - 1, ' ');
  return header + '\n';
}

}  // namespace

void run_logits(const arguments& args) {
  const auto path = args.path == "decode" ? logits_path::decode : logits_path::prompt;
  std::vector<token_id> tokens = parse_tokens(args.tokens.value_or(""));
  engine_options options = args.engine;
  options.window_rows = 1;
  const found_model model = find_model(args.model, options);
  const std::vector<prompt_image> images = place_images(tokens, args, model);
  detail::check_text(model.description, tokens);

  const int vocabulary = model.description.shape.vocabulary;
  const std::string header = npy_header(tokens.size(), vocabulary);
  detail::staged_file out(detail::replaceable(args.out, "\x93NUMPY", "a .npy file"),
                          detail::staged_file::mode::fresh);
  out.append(std::as_bytes(std::span(header)));
  const engine_counters counters = model.load().logits(
      tokens, images, path, [&](std::span<const float> row) { out.append(std::as_bytes(row)); });
  out.commit();
  if (args.json)
    print_json({{"out", args.out},
                {"rows", tokens.size()},
                {"vocabulary", vocabulary},
                {"experts", json_of(counters)}});
}

}  // namespace strata::app
