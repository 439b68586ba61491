#pragma once

// Eviction policies, which decide which experts stay in the expert cache. The engine takes one as
// `engine_options::eviction`, and `replay` (replay.hpp) scores the same one on a routing trace. The default
// policy is `expert_usage`, in src/moe/expert_usage.cpp.

#include <concepts>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

namespace strata {

/// What one MoE layer's router selected for some tokens: a decode step's, or a prefill chunk's.
struct routed_tokens {
  int layer = 0;  ///< The model's MoE layers are numbered from zero, and its draft layer comes last.
  /// `top_k` experts for each token, oldest token first and best expert first. An expert that a lossy routing
  /// policy skipped appears as its complement (~).
  std::span<const std::int32_t> experts{};
  int top_k = 1;
  /// Each token's router logits, one for each of the layer's experts. Empty in prefill and in `replay`.
  std::span<const float> logits{};
  bool is_prefill = false;
};

/// Scores the experts of one MoE layer. When the cache needs a slot, it evicts the layer's expert with the
/// lowest score, but never one that the current step uses. When PCIe has time to spare, the engine also
/// replaces that expert by an uncached one that scores over 1.2 times as much, so the scores' ratios matter
/// as well as their order. Among equal scores, the expert in the first slot is evicted.
///
/// Each layer gets its own copy of the policy. The copy is called once with no tokens while the model loads,
/// and then after each routing, including that of drafts that are later rejected. `scores` has an entry for
/// each expert; it starts as zeros and keeps what the last call wrote. A negative score, or a NaN, is
/// replaced by zero, and scores are capped at half the largest float. Calls come on the engine's thread while
/// the GPU runs, so they should take a few microseconds. An exception fails the requests in that step or
/// prefill, and leaves the engine usable.
///
/// The policy does not choose the experts that are cached at load, or those that stay in VRAM without a copy
/// in RAM when RAM is short (the "core"): both go by long-run frequency. If all experts fit in the cache,
/// decode may not call it at all.
///
/// With exact routing, no eviction policy can change an answer.
///
/// `eviction::lru` is an example.
template <class E>
concept eviction_policy =
    std::copy_constructible<E> && std::invocable<E&, const routed_tokens&, std::span<float>>;

/// Holds any `eviction_policy`. An empty one stands for the built-in policy (src/moe/expert_usage.cpp), which
/// blends how much the router favoured each expert over the last few, dozens and hundreds of tokens.
using any_eviction_policy = std::function<void(const routed_tokens& tokens, std::span<float> scores)>;

namespace eviction {

/// Evicts the least recently used expert. Among one token's experts, the one that the router ranked first
/// counts as the most recent.
class lru {
 public:
  void operator()(const routed_tokens& tokens, std::span<float> scores);

 private:
  std::vector<std::int64_t> last_use_;  ///< Zero for an expert that was never used.
  std::int64_t now_ = 0;                ///< A clock that ticks once for each expert that a token selects.
};

}  // namespace eviction
}  // namespace strata
