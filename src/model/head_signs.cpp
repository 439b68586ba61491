#include "strata/model/head_signs.hpp"

#include "strata/quant/decode.hpp"

namespace strata::detail {

std::vector<std::uint32_t> head_signs(const matrix& shape, const std::byte* weights,
                                      const task_sharer& share) {
  const sign_layout layout = sign_layout::of(shape);
  std::vector<std::uint32_t> signs(layout.size());
  share(layout.buckets, [&](int bucket) {
    std::vector<float> row(shape.columns);
    for (int place = 0; place < bucket_tokens && layout.token(bucket, place) < shape.rows; ++place) {
      decode_row(shape.format, weights + layout.token(bucket, place) * shape.row_bytes(), shape.columns,
                 row.data());
      for (int word = 0; word < layout.words; ++word) {
        std::uint32_t bits = 0;
        for (int i = 0; i < word_signs; ++i)
          bits |= (row[word * word_signs + i] > 0 ? 1U : 0U) << sign_layout::bit_of(i);
        signs[layout.index(bucket, word) + place] = bits;
      }
    }
  });
  return signs;
}

}  // namespace strata::detail
