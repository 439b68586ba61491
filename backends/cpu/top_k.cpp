#include <algorithm>
#include <limits>

#include "cpu/backend.hpp"
#include "cpu/vectors.hpp"

namespace strata::detail::cpu {

void backend::run(const window& rows, const top_k_op& op) {
  pool_.for_each(rows.rows, [&](int row) {
    float* logits = row_of(op.logits, row, op.vocabulary);
    candidate* best = op.out[row].best;
    std::fill_n(best, op.count, candidate{-std::numeric_limits<float>::infinity(), 0});
    for (int token = 0; token < op.vocabulary; ++token) {
      const float logit = logits[token] *= op.scale;
      int place = op.count - 1;
      if (!(logit > best[place].logit)) continue;
      for (; place > 0 && logit > best[place - 1].logit; --place) best[place] = best[place - 1];
      best[place] = {logit, token};
    }
    double sum = 0;
    constexpr int stretch = 256;
    float powers[stretch];
    for (int first = 0; first < op.vocabulary; first += stretch)
      sum += kernels().exponentials(logits + first, std::min(stretch, op.vocabulary - first), best[0].logit,
                                    1, powers);
    op.out[row].log_sum = best[0].logit + static_cast<float>(std::log(sum));
  });
}

}  // namespace strata::detail::cpu
