#include "strata/quant/decode.hpp"

#include <cstring>

#include "strata/quant/traits.hpp"

namespace strata::detail {
namespace {

template <class T>
T element_at(const std::byte* elements, int index) {
  T result;
  std::memcpy(&result, elements + sizeof(T) * index, sizeof(T));
  return result;
}

void decode_piece(const piece& codes, float scale, float min_scale, float* out) {
  for (int i = 0; i < piece_weights; ++i) {
    const int half = i / 16;
    const float step = scale * static_cast<float>(codes.scales[half]);
    out[i] = step * static_cast<float>(codes.code(i)) - min_scale * static_cast<float>(codes.minimums[half]);
  }
}

template <class Format>
void decode_blocks(const std::byte* from, int count, float* out) {
  for (int index = 0; index < count / Format::weights; ++index) {
    const auto block = element_at<typename Format::block>(from, index);
    for (int part = 0; part < Format::weights / piece_weights; ++part, out += piece_weights)
      decode_piece(Format::unpack(block, part), Format::scale(block), Format::min_scale(block), out);
  }
}

}  // namespace

void decode_row(weight_format format, const std::byte* from, int count, float* out) {
  if (is_quantised(format)) {
    with_format(format, [&]<class Format>(Format) { decode_blocks<Format>(from, count, out); });
    return;
  }
  with_float_format(format, [&]<class Element>(Element) {
    for (int i = 0; i < count; ++i) out[i] = to_float(element_at<Element>(from, i));
  });
}

}  // namespace strata::detail
