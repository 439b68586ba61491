#include <algorithm>
#include <limits>

#include "cpu/backend.hpp"
#include "cpu/vectors.hpp"

namespace strata::detail::cpu {
namespace {

constexpr int stretch = 256;

/// Scales and caps logits with the vectorised sigmoid, since cap * tanh(y) = 2 cap * sigmoid(2y) - cap.
void cap_logits(const kernel_set& kernels, const top_k_op& op, float* logits) {
  float heights[stretch];
  std::fill_n(heights, stretch, 2 * op.cap);
  const float steepness = 2 * op.scale / op.cap;
  for (int first = 0; first < op.vocabulary; first += stretch) {
    float* part = logits + first;
    const int count = std::min(stretch, op.vocabulary - first);
    for (int i = 0; i < count; ++i) part[i] *= steepness;
    kernels.sigmoid_gate(part, heights, count, part);
    for (int i = 0; i < count; ++i) part[i] -= op.cap;
  }
}

}  // namespace

void backend::run(const window& rows, const top_k_op& op) {
  pool_.for_each(rows.rows, [&](int row) {
    float* logits = row_of(op.logits, row, op.vocabulary);
    if (op.cap > 0) cap_logits(kernels(), op, logits);
    const float scale = op.cap > 0 ? 1 : op.scale;
    candidate* best = op.out[row].best;
    std::fill_n(best, op.count, candidate{-std::numeric_limits<float>::infinity(), 0});
    for (int token = 0; token < op.vocabulary; ++token) {
      const float logit = logits[token] *= scale;
      int place = op.count - 1;
      if (!(logit > best[place].logit)) continue;
      for (; place > 0 && logit > best[place - 1].logit; --place) best[place] = best[place - 1];
      best[place] = {logit, token};
    }
    double sum = 0;
    float powers[stretch];
    for (int first = 0; first < op.vocabulary; first += stretch)
      sum += kernels().exponentials(logits + first, std::min(stretch, op.vocabulary - first), best[0].logit,
                                    1, powers);
    op.out[row].log_sum = best[0].logit + static_cast<float>(std::log(sum));
  });
}

}  // namespace strata::detail::cpu
