#include "strata/runtime/sampling/filter_chain.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace strata::detail {
namespace {

/// The softmax over a set of candidates.
class candidate_softmax {
 public:
  explicit candidate_softmax(std::span<const candidate> all)
      : best_(std::ranges::min(all, ranks_before).logit) {
    double total = 0;
    for (const candidate& each : all) total += std::exp(each.logit - best_);
    log_total_ = std::log(total);
  }

  double surprisal(const candidate& one) const { return log_total_ - (one.logit - best_); }
  double probability(const candidate& one) const { return std::exp(-surprisal(one)); }

 private:
  double best_;
  double log_total_ = 0;
};

/// Keeps the fewest candidates, first by `order`, whose probabilities reach `mass`, and at least one.
void keep_mass(std::vector<candidate>& candidates, const candidate_softmax& softmax, double mass,
               auto order) {
  // The last candidate to keep is in [first, end).
  auto first = candidates.begin();
  for (auto end = candidates.end(); end - first > 1;) {
    const auto middle = first + (end - first) / 2;
    std::nth_element(first, middle, end, order);
    double half = 0;
    for (const candidate& each : std::span(first, middle)) half += softmax.probability(each);
    if (half >= mass) {
      end = middle;
    } else {
      mass -= half;
      first = middle;
    }
  }
  candidates.erase(first + 1, candidates.end());
}

void keep_typical(std::vector<candidate>& candidates, float typical_p) {
  const candidate_softmax softmax(candidates);
  double entropy = 0;
  for (const candidate& each : candidates) entropy += softmax.probability(each) * softmax.surprisal(each);
  keep_mass(candidates, softmax, typical_p, [&](const candidate& a, const candidate& b) {
    const double from_a = std::abs(softmax.surprisal(a) - entropy);
    const double from_b = std::abs(softmax.surprisal(b) - entropy);
    return from_a != from_b ? from_a < from_b : ranks_before(a, b);
  });
}

void exclude_top_choices(std::vector<candidate>& candidates, float threshold) {
  const candidate_softmax softmax(candidates);
  candidate last = std::ranges::min(candidates, ranks_before);
  for (const candidate& each : candidates)
    if (ranks_before(last, each) && softmax.probability(each) >= threshold) last = each;
  std::erase_if(candidates, [&](const candidate& each) { return ranks_before(each, last); });
}

}  // namespace

token_id sample_filter_chain(std::vector<candidate>& candidates, const sampling_options& options,
                             const sampling_noise& noise) {
  // A short list may come from the device's best logits or from the whole row. In one order, both give the
  // same sums.
  if (std::ssize(candidates) <= max_candidates) std::ranges::sort(candidates, ranks_before);
  if (options.typical_p < 1) keep_typical(candidates, options.typical_p);
  if (options.top_p < 1) keep_mass(candidates, candidate_softmax(candidates), options.top_p, ranks_before);
  const float floor = std::ranges::min(candidates, ranks_before).logit + std::log(options.min_p);
  std::erase_if(candidates, [&](const candidate& each) { return each.logit < floor; });
  if (noise.uniform() < options.xtc_probability) exclude_top_choices(candidates, options.xtc_threshold);

  const candidate best = std::ranges::min(candidates, ranks_before);
  token_id winner = best.token;
  if (options.temperature == 0) return winner;
  double highest = -std::numeric_limits<double>::infinity();
  for (const candidate& each : candidates) {
    const double noisy =
        static_cast<double>(each.logit - best.logit) / options.temperature + noise.of_token(each.token);
    if (noisy > highest) {
      highest = noisy;
      winner = each.token;
    }
  }
  return winner;
}

}  // namespace strata::detail
