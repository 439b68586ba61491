#pragma once

#include "strata/moe/prefetch/posted_logits.hpp"
#include "strata/moe/prefetch/predictor.hpp"
#include "strata/storage/concept.hpp"

namespace strata::detail {

/// Keeps the drive busy in decode, with the experts that RAM lacks and the coming layers are likeliest to
/// pick. A wrong guess is not all waste, since an expert that is nearly picked now is often picked soon.
class drive_prefetcher {
 public:
  drive_prefetcher(const expert_cache& cache, any_storage& storage, const posted_logits& logits)
      : cache_(cache), storage_(storage), logits_(logits) {}

  /// Brings storage's guesses up to date with what a bank has just posted.
  void update(int moe_layer, int rows);

 private:
  /// The least odds that are worth a read, and a factor for its place in the queue.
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
