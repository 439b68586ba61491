#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <span>

#include "cpu/backend.hpp"
#include "strata/quant/arithmetic.hpp"

namespace strata::detail::cpu {
namespace {

/// The sum of the inputs that a byte of sign bits selects, for each of the byte's values.
using byte_sums = std::array<std::int16_t, 256>;

/// Rounds the input, and returns a table for each byte of a row's signs.
std::vector<byte_sums> tables_for(std::span<const float> input) {
  float largest = 0;
  for (const float value : input) largest = std::max(largest, std::abs(value));
  const activation_step step = step_for(largest);
  std::vector<byte_sums> tables(input.size() / 8);
  for (int column = 0; column < std::ssize(input); ++column) {
    const int bit = sign_layout::bit_of(column % word_signs), below = 1 << bit % 8;
    const auto code = static_cast<std::int8_t>(quantise_activation(input[column], step));
    // A byte's bits come in ascending order, so the entries for the lower bits are complete.
    byte_sums& sums = tables[column / word_signs * 4 + bit / 8];
    for (int lower = 0; lower < below; ++lower)
      sums[below + lower] = static_cast<std::int16_t>(sums[lower] + code);
  }
  return tables;
}

}  // namespace

void backend::run(const window& /*rows*/, const shortlist_op& op) {
  const sign_layout layout = sign_layout::of(op.head);
  const std::vector<byte_sums> tables = tables_for({op.input, static_cast<std::size_t>(op.head.columns)});
  const std::size_t row_bytes = op.head.row_bytes();
  pool_.for_each(layout.buckets, [&](int bucket) {
    int scores[bucket_tokens] = {};
    for (int word = 0; word < layout.words; ++word) {
      const std::uint32_t* signs = op.signs + layout.index(bucket, word);
      const byte_sums* sums = &tables[4 * word];
      for (int place = 0; place < bucket_tokens; ++place)
        for (int byte = 0; byte < 4; ++byte) scores[place] += sums[byte][signs[place] >> 8 * byte & 0xFF];
    }
    const int places = ceil_div(op.head.rows - bucket, layout.buckets);
    const int token =
        layout.token(bucket, static_cast<int>(std::max_element(scores, scores + places) - scores));
    op.tokens[bucket] = token;
    std::memcpy(op.rows + bucket * row_bytes, op.head.data + token * row_bytes, row_bytes);
  });
}

}  // namespace strata::detail::cpu
