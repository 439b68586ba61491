#include "strata/moe/prefetch/drive_prefetcher.hpp"

#include <algorithm>

namespace strata::detail {
namespace {

/// Between steps the tables' rows must find the drive free, so it rests from so many layers before the end.
constexpr int resting_layers = 3;

}  // namespace

void drive_prefetcher::follow(int moe_layer, int rows) {
  constexpr trust fresh{0.22F, 1}, past_step{0.1F, 0.4F}, past_draft{0.5F, 0.1F};
  const int moe_layers = logits_.trunk_moe_layers;
  // A draft does without what RAM lacks, and may have it the next time.
  if (moe_layer == moe_layers) return consider(moe_layer, logits_.own(moe_layer, rows), past_draft);

  forget(moe_layer);
  for (int index = 0; index < max_predictions; ++index)
    consider(moe_layer + prediction_distances[index], logits_.prediction(moe_layer, rows, index), fresh);
  // No layer comes soon enough to foresee the first ones, so this step's logits stand for the next step's.
  if (const int early = moe_layer + prediction_distances[max_predictions - 1] - moe_layers;
      early >= 0 && early < moe_layer)
    consider(early, logits_.own(early, rows), past_step);
  hand_over(moe_layer >= std::max(1, moe_layers - resting_layers));
}

/// Takes a forecast, if it is not empty, in place of the bank's last.
void drive_prefetcher::consider(int moe_layer, std::span<const float> logits, trust terms) {
  if (logits.empty()) return;
  forget(moe_layer);
  const std::size_t before = predictions_.size();
  for (const int expert : predictor_.from_logits(cache_, moe_layer, logits_.shape, logits)) {
    const float odds = predictor_.odds(expert);
    if (odds < terms.least_odds) break;
    if (!storage_.ready({moe_layer, expert}))
      predictions_.push_back({{moe_layer, expert}, terms.weight * odds});
  }
  if (predictions_.size() > before) storage_.rank(moe_layer, cache_.worth_in_ram(moe_layer));
}

void drive_prefetcher::forget(int moe_layer) {
  std::erase_if(predictions_, [&](const prediction& one) { return one.id.layer == moe_layer; });
}

void drive_prefetcher::hand_over(bool resting) {
  if (!resting) std::ranges::stable_sort(predictions_, std::greater{}, &prediction::urgency);
  const std::span<const prediction> wanted(predictions_.data(), resting ? 0 : predictions_.size());
  if (std::ranges::equal(wanted, handed_, {}, &prediction::id)) return;
  handed_.clear();
  for (const prediction& one : wanted) handed_.push_back(one.id);
  storage_.anticipate(handed_, read_purpose::decode);
}

}  // namespace strata::detail
