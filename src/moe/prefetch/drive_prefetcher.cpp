#include "strata/moe/prefetch/drive_prefetcher.hpp"

#include <algorithm>

namespace strata::detail {
namespace {

/// Between steps the disk must be free to read the next tokens' rows of the n-gram embedding table, which
/// stays in the model's files, so prefetching pauses for this many layers at the end of a step.
constexpr int paused_layers = 3;

}  // namespace

void drive_prefetcher::update(int moe_layer, int rows) {
  constexpr confidence fresh{0.22F, 1}, past_step{0.1F, 0.4F}, past_draft{0.5F, 0.1F};
  const int moe_layers = logits_.trunk_moe_layers;
  // The draft (MTP) layer, which comes last, skips experts that are not in RAM instead of waiting for the
  // disk. Read them at low priority, for its next run.
  if (moe_layer == moe_layers)
    return replace_predictions(moe_layer, logits_.own(moe_layer, rows), past_draft);

  forget(moe_layer);
  for (int index = 0; index < max_predictions; ++index)
    replace_predictions(moe_layer + prediction_distances[index], logits_.predicted(moe_layer, rows, index),
                        fresh);
  // Disk reads are predicted ten layers ahead, which is impossible for the first ten layers. So their own
  // logits in this step serve as the prediction for the next step.
  if (const int early = moe_layer + prediction_distances[max_predictions - 1] - moe_layers;
      early >= 0 && early < moe_layer)
    replace_predictions(early, logits_.own(early, rows), past_step);
  submit_to_storage(moe_layer >= std::max(1, moe_layers - paused_layers));
}

/// Replaces the layer's predictions by those from `logits`. Does nothing if `logits` is empty.
void drive_prefetcher::replace_predictions(int moe_layer, std::span<const float> logits, confidence terms) {
  if (logits.empty()) return;
  forget(moe_layer);
  const std::size_t before = predictions_.size();
  for (const int expert : predictor_.from_logits(cache_, moe_layer, logits_.shape, logits)) {
    const float probability = predictor_.probability(expert);
    if (probability < terms.least_probability) break;
    if (!storage_.ready({moe_layer, expert}))
      predictions_.push_back({{moe_layer, expert}, terms.weight * probability});
  }
  if (predictions_.size() > before) storage_.rank(moe_layer, cache_.worth_in_ram(moe_layer));
}

void drive_prefetcher::forget(int moe_layer) {
  std::erase_if(predictions_, [&](const prediction& one) { return one.id.layer == moe_layer; });
}

void drive_prefetcher::submit_to_storage(bool paused) {
  if (!paused) std::ranges::stable_sort(predictions_, std::greater{}, &prediction::urgency);
  const std::span<const prediction> wanted(predictions_.data(), paused ? 0 : predictions_.size());
  if (std::ranges::equal(wanted, submitted_, {}, &prediction::id)) return;
  submitted_.clear();
  for (const prediction& one : wanted) submitted_.push_back(one.id);
  storage_.anticipate(submitted_, read_purpose::decode);
}

}  // namespace strata::detail
