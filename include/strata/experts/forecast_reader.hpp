#pragma once

#include "strata/experts/guesses.hpp"
#include "strata/experts/posted_logits.hpp"
#include "strata/storage/concept.hpp"

namespace strata::detail {

/// Keeps the drive busy in decode, with the experts that RAM lacks and the coming layers are likeliest to
/// pick. A wrong guess is not all waste, since an expert that is nearly picked now is often picked soon.
class forecast_reader {
 public:
  forecast_reader(const expert_cache& cache, any_storage& storage, const posted_logits& logits)
      : cache_(cache), storage_(storage), logits_(logits) {}

  /// Brings storage's guesses up to date with what a bank has just posted.
  void follow(int bank, int rows);

 private:
  /// The least odds that are worth a read, and a factor for its place in the queue.
  struct trust {
    float least_odds, weight;
  };

  struct guess {
    expert_id id;
    float urgency;
  };

  void consider(int bank, std::span<const float> forecast, trust terms);
  void forget(int bank);
  void hand_over(bool resting);

  const expert_cache& cache_;
  any_storage& storage_;
  posted_logits logits_;
  miss_guesser guesser_;
  std::vector<guess> guesses_;
  std::vector<expert_id> handed_;
};

}  // namespace strata::detail
