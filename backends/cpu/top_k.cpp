#include <algorithm>
#include <cstring>
#include <functional>
#include <limits>
#include <vector>

#include "cpu/backend.hpp"
#include "cpu/vectors.hpp"

namespace strata::detail::cpu {
namespace {

constexpr int stretch = 256;
/// The search for the best logits skips this many tokens at a time.
constexpr int run_tokens = 64;
constexpr float minus_infinity = -std::numeric_limits<float>::infinity();

/// The greatest of `run_tokens` logits. Unlike `kernel_set::greatest`, it passes over NaNs.
float greatest_in_run(const float* logits) {
  using floats [[gnu::vector_size(16)]] = float;
  const auto greater = [](floats next, floats most) { return next > most ? next : most; };
  floats even = floats{} + minus_infinity, odd = even;
#pragma GCC unroll 8
  for (int at = 0; at < run_tokens; at += 8) {
    floats first, second;
    std::memcpy(&first, logits + at, sizeof first);
    std::memcpy(&second, logits + at + 4, sizeof second);
    even = greater(first, even);
    odd = greater(second, odd);
  }
  const floats most = greater(even, odd);
  return std::max(std::max(most[0], most[1]), std::max(most[2], most[3]));
}

/// Writes the `count` greatest logits in descending order, with ties going to the lower token. It first finds
/// a threshold that `count` runs reach, and then searches only the runs that do.
void select_best(const float* logits, int vocabulary, int count, candidate* best) {
  std::vector<float> maxima(vocabulary / run_tokens);
  // The runs are pooled into twice as many groups as there can be results, which are quicker to rank.
  float pooled[2 * max_candidates];
  std::ranges::fill(pooled, minus_infinity);
  for (std::size_t run = 0; run < maxima.size(); ++run) {
    maxima[run] = greatest_in_run(logits + run * run_tokens);
    float& group = pooled[run % std::size(pooled)];
    group = std::max(group, maxima[run]);
  }
  std::ranges::nth_element(pooled, pooled + count - 1, std::greater{});
  const float threshold = pooled[count - 1];

  std::fill_n(best, count, candidate{minus_infinity, 0});
  for (int run = 0; run * run_tokens < vocabulary; ++run) {
    if (run < std::ssize(maxima) && maxima[run] < threshold) continue;
    for (int token = run * run_tokens; token < std::min((run + 1) * run_tokens, vocabulary); ++token) {
      const float logit = logits[token];
      int place = count - 1;
      if (!(logit >= threshold && logit > best[place].logit)) continue;
      for (; place > 0 && logit > best[place - 1].logit; --place) best[place] = best[place - 1];
      best[place] = {logit, token};
    }
  }
}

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
    if (op.cap > 0) {
      cap_logits(kernels(), op, logits);
    } else if (op.scale != 1) {
      scale_by(logits, op.scale, op.vocabulary);
    }
    candidate* best = op.out[row].best;
    select_best(logits, op.vocabulary, op.count, best);
    double sum = 0;
    float powers[stretch];
    for (int first = 0; first < op.vocabulary; first += stretch)
      sum += kernels().exponentials(logits + first, std::min(stretch, op.vocabulary - first), best[0].logit,
                                    1, powers);
    op.out[row].log_sum = best[0].logit + static_cast<float>(std::log(sum));
  });
}

}  // namespace strata::detail::cpu
