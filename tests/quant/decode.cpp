#include "strata/quant/decode.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <vector>

#include "strata/gguf/model_file.hpp"
#include "strata/quant/traits.hpp"
#include "support/files.hpp"

using namespace strata::detail;

namespace {

template <class T>
std::vector<T> read_tensor(const std::string& name) {
  static const model_file file = model_file::open(strata::test::data_path("quants.gguf"));
  const tensor_info* tensor = file.find(name);
  REQUIRE(tensor != nullptr);
  std::vector<T> result(tensor->bytes / sizeof(T));
  file.read(*tensor, 0, std::as_writable_bytes(std::span(result)));
  return result;
}

template <class Format>
bool keeps_promises(const piece& codes) {
  const bool uniform = codes.scales[0] == codes.scales[1] && codes.minimums[0] == codes.minimums[1];
  return (Format::has_split_scales || uniform) && (Format::has_sub_scales || codes.scales[0] == 1) &&
         (Format::has_minimums || (codes.minimums[0] == 0 && codes.minimums[1] == 0));
}

}  // namespace

TEST_CASE("every format decodes as in ggml") {
  for (const weight_format format : all_formats) {
    const std::string name(name_of(format));
    CAPTURE(name);
    const auto expected = read_tensor<float>(name + ".expected");
    std::vector<float> decoded(expected.size());
    decode_row(format, read_tensor<std::byte>(name).data(), static_cast<int>(decoded.size()), decoded.data());
    CHECK(std::ranges::mismatch(decoded, expected).in1 - decoded.begin() == std::ssize(expected));
  }
}

TEST_CASE("pieces have only the scales and minimums that their trait declares") {
  for (const weight_format format : all_formats) {
    if (!is_quantised(format)) continue;
    const std::string name(name_of(format));
    CAPTURE(name);
    const auto bytes = read_tensor<std::byte>(name);
    CHECK(with_format(format, [&]<class Format>(Format) {
      const auto* blocks = reinterpret_cast<const typename Format::block*>(bytes.data());
      return std::all_of(blocks, blocks + bytes.size() / sizeof *blocks, [](const auto& block) {
        return keeps_promises<Format>(
            unpack_with<Format>(block, Format::weights / piece_weights - 1, Format::codebook()));
      });
    }));
  }
}
