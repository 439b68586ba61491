#include "strata/quant/decode.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <vector>

#include "strata/quant/traits.hpp"
#include "support/quant_vectors.hpp"

using namespace strata::detail;
using strata::test::sample_tensor;

namespace {

template <class Format>
bool keeps_promises(const piece& codes) {
  const bool uniform = codes.scales[0] == codes.scales[1] && codes.minimums[0] == codes.minimums[1];
  return (Format::has_split_scales || uniform) && (Format::has_sub_scales || codes.scales[0] == 1) &&
         (Format::has_minimums || (codes.minimums[0] == 0 && codes.minimums[1] == 0));
}

}  // namespace

TEST_CASE("every format dequantises as in ggml") {
  for (const weight_format format : all_formats) {
    const std::string name(name_of(format));
    CAPTURE(name);
    const auto expected = sample_tensor<float>(format, ".expected");
    std::vector<float> decoded(expected.size());
    decode_row(format, sample_tensor<std::byte>(format).data(), static_cast<int>(decoded.size()),
               decoded.data());
    CHECK(std::ranges::mismatch(decoded, expected).in1 - decoded.begin() == std::ssize(expected));
  }
}

TEST_CASE("pieces have only the scales and minimums that their trait declares") {
  for (const weight_format format : all_formats) {
    if (!is_quantised(format)) continue;
    const std::string name(name_of(format));
    CAPTURE(name);
    const auto bytes = sample_tensor<std::byte>(format);
    CHECK(with_format(format, [&]<class Format>(Format) {
      const auto* blocks = reinterpret_cast<const typename Format::block*>(bytes.data());
      return std::all_of(blocks, blocks + bytes.size() / sizeof *blocks, [](const auto& block) {
        return keeps_promises<Format>(
            unpack_with<Format>(block, Format::weights / piece_weights - 1, Format::codebook()));
      });
    }));
  }
}
