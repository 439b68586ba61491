#pragma once

// Steps 1 to 3 of routing (see routing/exact.hpp), done by one warp for one token. Lane l scores the experts
// l, l + 32, ..., and afterwards holds the selection of rank l.

#include "gpu/ordering.cuh"
#include "strata/backend/expert_operations.hpp"
#include "strata/quant/arithmetic.hpp"
#include "strata/routing/exact.hpp"

namespace strata::detail::gpu {

/// A warp's shared memory.
template <int Experts>
struct router_scratch {
  int contender_count;
  std::int32_t selections[max_top_k];
  std::uint16_t contenders[Experts];
};

/// Routes one token among at most 32 * PerLane experts. `cached(expert)` says whether an expert is cached.
template <int PerLane>
class row_router {
 public:
  using scratch_type = router_scratch<PerLane * warp_size>;

  /// Issues the loads of the token's logits.
  STRATA_DEVICE row_router(const routed_layer& layer, int row)
      : logits_(layer.logits + static_cast<std::size_t>(row) * layer.shape.count),
        count_(layer.shape.count),
        top_k_(layer.shape.top_k) {
#pragma unroll
    for (int i = 0; i < PerLane; ++i) own_[i] = logits_[min(expert_at(i), count_ - 1)];
  }

  STRATA_DEVICE bool has_selection() const { return lane_index() < top_k_; }

  /// Step 1: top-k. Returns the expert whose rank is this lane's index; lanes beyond k return that of rank 0.
  /// The k-th greatest of the lanes' best scores is a threshold that the top k and few others reach. Each of
  /// those contenders is ranked by counting the better ones.
  template <class Routing, class Cached>
  STRATA_DEVICE int select(const layer_routing<Routing>& policy, Cached cached, scratch_type& scratch) {
    if (lane_index() == 0) scratch.contender_count = 0;
    float best = -INFINITY;
#pragma unroll
    for (int i = 0; i < PerLane; ++i) {
      const int expert = min(expert_at(i), count_ - 1);
      own_[i] = comparable(policy.score(own_[i], cached(expert), expert));
      if (expert_at(i) < count_) best = fmaxf(best, own_[i]);
    }
    gather_contenders(threshold_for(best), scratch);

    const auto key_of = [&](int expert) {
      return sort_key_of(policy.score(logits_[expert], cached(expert), expert), expert);
    };
    const int contenders = scratch.contender_count;
    for (int first = 0; first < contenders; first += warp_size) {
      const int place = first + lane_index();
      const std::uint64_t own = key_of(scratch.contenders[min(place, contenders - 1)]);
      int rank = 0;
      if (contenders <= warp_size) {
#pragma unroll 4
        for (int other = 0; other < contenders; ++other) rank += shuffle(own, other) > own;
      } else {
#pragma unroll 1
        for (int other = 0; other < contenders; ++other) rank += key_of(scratch.contenders[other]) > own;
      }
      if (place < contenders && rank < top_k_) scratch.selections[rank] = index_of_key(own);
    }
    sync_warp();
    return scratch.selections[has_selection() ? lane_index() : 0];
  }

  /// Step 2: takes this lane's selected expert, and returns it or the cached expert that replaces it.
  template <class Routing, class Cached>
  STRATA_DEVICE int swap_misses(const layer_routing<Routing>& policy, Cached cached, int expert) const {
    const float margin = has_selection() ? policy.swap_margin(lane_index(), expert) : -1.0F;
    std::uint32_t willing = ballot(margin >= 0 && !cached(expert));
    if (willing == 0) return expert;

    std::uint32_t spare = 0;  // Bit i is set if the lane's i-th expert is cached and not selected.
#pragma unroll 1
    for (int i = 0; expert_at(i) < count_; ++i) spare |= std::uint32_t{cached(expert_at(i))} << i;
#pragma unroll 1
    for (int rank = 0; rank < top_k_; ++rank) spare &= ~bit_of(shuffle(expert, rank));

    for (; willing; willing &= willing - 1) {
      std::uint64_t best = 0;
      for (std::uint32_t left = spare; left; left &= left - 1) {
        const int other = expert_at(lowest_bit(left));
        best = max(best, sort_key_of(logits_[other], other));
      }
      best = warp_best_key(best);
      const bool swaps =
          best != 0 && lane_index() == lowest_bit(willing) && logits_[expert] - value_of_key(best) <= margin;
      if (swaps) expert = index_of_key(best);
      if (ballot(swaps)) spare &= ~bit_of(index_of_key(best));
    }
    return expert;
  }

  /// Step 3: returns this lane's weight. The terms are summed in rank order, to match the CPU's bits.
  STRATA_DEVICE float weigh(int expert, const float* score_biases) const {
    const float logit = has_selection() ? logits_[expert] : -INFINITY;
    const float greatest = value_of_ordinal(warp_max(ordinal_of(logit)));
    float term = score_biases ? sigmoid_of_score(logit, score_biases[expert]) : exact_exp(logit - greatest);
    if (!has_selection()) term = 0;
    float sum = 0;
#pragma unroll
    for (int rank = 0; rank < max_top_k; ++rank) sum += shuffle(term, rank);
    return (has_selection() ? term : 1.0F) / sum;
  }

 private:
  STRATA_DEVICE static int expert_at(int i) { return i * warp_size + lane_index(); }
  STRATA_DEVICE static std::uint32_t bit_of(int expert) {
    return std::uint32_t{expert % warp_size == lane_index()} << expert / warp_size;
  }

  /// Returns the k-th greatest of the lanes' best scores.
  STRATA_DEVICE float threshold_for(float best) const {
    int reaching = 0;
#pragma unroll
    for (int lane = 0; lane < warp_size; ++lane) reaching += shuffle(best, lane) >= best;
    return value_of_ordinal(warp_max(reaching >= top_k_ ? ordinal_of(best) : 0U));
  }

  STRATA_DEVICE void gather_contenders(float threshold, scratch_type& scratch) const {
    std::uint32_t reaching = 0;
#pragma unroll
    for (int i = 0; i < PerLane; ++i)
      reaching |= std::uint32_t{own_[i] >= threshold && expert_at(i) < count_} << i;
    sync_warp();
    int place = atomic_add(&scratch.contender_count, count_bits(reaching));
    for (; reaching; reaching &= reaching - 1) scratch.contenders[place++] = expert_at(lowest_bit(reaching));
    sync_warp();
  }

  const float* logits_;
  int count_;
  int top_k_;
  float own_[PerLane];  ///< This lane's logits, which `select` replaces by scores.
};

/// The kernels are compiled for two sizes: up to 512 experts, which covers most models, and `max_experts`.
inline constexpr int usual_experts_per_lane = 16;
inline constexpr int most_experts_per_lane = max_experts / warp_size;

}  // namespace strata::detail::gpu
