#include <algorithm>
#include <cmath>
#include <cstring>
#include <span>

#include "cpu/backend.hpp"
#include "strata/quant/arithmetic.hpp"

namespace strata::detail::cpu {
namespace {

std::vector<std::int8_t> rounded(std::span<const float> input) {
  float largest = 0;
  for (const float value : input) largest = std::max(largest, std::abs(value));
  const activation_step step = step_for(largest);
  std::vector<std::int8_t> codes(input.size());
  std::ranges::transform(input, codes.begin(), [&](float value) {
    return static_cast<std::int8_t>(quantise_activation(value, step));
  });
  return codes;
}

}  // namespace

void backend::run(const window& /*rows*/, const shortlist_op& op) {
  const sign_layout layout = sign_layout::of(op.head);
  const std::vector<std::int8_t> input = rounded({op.input, static_cast<std::size_t>(op.head.columns)});
  const std::size_t row_bytes = op.head.row_bytes();
  pool_.for_each(layout.buckets, [&](int bucket) {
    alignas(64) std::int32_t scores[bucket_tokens] = {};
    kernels().score_signs(
        {op.signs + layout.index(bucket, 0), bucket_tokens, op.head.columns, input.data(), scores});
    const int places = ceil_div(op.head.rows - bucket, layout.buckets);
    const int token =
        layout.token(bucket, static_cast<int>(std::max_element(scores, scores + places) - scores));
    op.tokens[bucket] = token;
    std::memcpy(op.rows + bucket * row_bytes, op.head.data + token * row_bytes, row_bytes);
  });
}

}  // namespace strata::detail::cpu
