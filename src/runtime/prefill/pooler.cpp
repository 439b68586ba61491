#include "strata/runtime/prefill/pooler.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "strata/core/fail.hpp"

namespace strata::detail {

pooler::pooler(const model_description& model) : type_(pooling_of(model)), sum_(model.shape.streams.width) {
  if (type_ == pooling_type::none)
    fail<usage_error>(
        "this model's file has no pooling type; use an embedding model, such as Qwen3-Embedding");
  if (model.shape.streams.count > 1)
    fail<usage_error>(
        "a model with hyper-connections cannot give embeddings; use another, such as Qwen3-Embedding");
}

int pooler::read(const finished_rows& rows, int length) {
  constexpr int most_rows = 256;  // This bounds the RAM for the states.
  int first = rows.row, count = 1;
  if (type_ == pooling_type::mean) {
    count = std::min({rows.count, rows.prefill.layout().chunk, most_rows});
  } else {
    const int skipped = (type_ == pooling_type::cls ? 0 : length - 1) - rows.position;
    if (skipped < 0 || skipped >= rows.count) return rows.count;
    first += skipped;
  }
  const std::vector<float> states = rows.prefill.hidden_states(first, count);
  for (auto next = states.begin(); next != states.end();)
    for (double& total : sum_) total += *next++;
  count_ += count;
  return type_ == pooling_type::mean ? count : rows.count;
}

std::vector<float> pooler::take() {
  std::vector<float> pooled;
  pooled.reserve(sum_.size());
  for (double& total : sum_) pooled.push_back(static_cast<float>(std::exchange(total, 0) / count_));
  count_ = 0;
  if (!std::ranges::all_of(pooled, [](float value) { return std::isfinite(value); }))
    fail("the model's embedding is not made of numbers; its file is damaged, so fetch it again");
  return pooled;
}

}  // namespace strata::detail
