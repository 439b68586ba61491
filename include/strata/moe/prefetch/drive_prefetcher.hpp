#pragma once

#include "strata/moe/prefetch/posted_logits.hpp"
#include "strata/moe/prefetch/predictor.hpp"
#include "strata/storage/concept.hpp"

namespace strata::detail {

/// Prefetches from disk to RAM during decode: tells the storage policy of the experts that are not in RAM and
/// that the coming layers will probably select. A wrong prediction is not all waste, since an expert that is
/// nearly selected now is often selected soon.
class drive_prefetcher {
 public:
  drive_prefetcher(const expert_cache& cache, any_storage& storage, const posted_logits& logits)
      : cache_(cache), storage_(storage), logits_(logits) {}

  /// Updates the storage policy's prefetch queue from the router logits that the GPU has just sent to the
  /// host for `moe_layer`.
  void update(int moe_layer, int rows);

 private:
  /// How far one source of predictions is trusted: the least probability that is worth a disk read, and the
  /// factor that turns a probability into a priority in the queue.
  struct confidence {
    float least_probability, weight;
  };

  struct prediction {
    expert_id id;
    float urgency;
  };

  void replace_predictions(int moe_layer, std::span<const float> logits, confidence terms);
  void forget(int moe_layer);
  void submit_to_storage(bool paused);

  const expert_cache& cache_;
  any_storage& storage_;
  posted_logits logits_;
  expert_predictor predictor_;
  std::vector<prediction> predictions_;
  std::vector<expert_id> submitted_;
};

}  // namespace strata::detail
