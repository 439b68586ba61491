#pragma once

// A generation request, its sampling options and its result.

#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <optional>
#include <vector>

#include "strata/core/counters.hpp"
#include "strata/core/ids.hpp"
#include "strata/core/image.hpp"
#include "strata/routing/lossy.hpp"

namespace strata {

/// How a token is sampled from the logits: bias, penalties, temperature, top-k, top-p and min-p are applied
/// in that order. The random noise depends only on the seed, the position and the token id, so batching and
/// speculative decoding cannot change a sample.
///
/// With typical-p or XTC the order is llama.cpp's: bias, penalties, top-k, typical-p, top-p, min-p, XTC, and
/// last the temperature.
struct sampling_options {
  float temperature = 0;  ///< 0 is greedy.
  int top_k = 0;          ///< 0 disables top-k.
  float top_p = 1;
  float min_p = 0;
  float repetition_penalty = 1;
  float presence_penalty = 0;
  float frequency_penalty = 0;
  /// The number of most recent tokens that the penalties consider. The presence and frequency penalties count
  /// only generated tokens, not the prompt's.
  int penalty_window = 64;
  std::map<token_id, float> logit_bias;  ///< -100 or less bans a token.
  std::uint64_t seed = 0;

  /// Locally typical sampling keeps the tokens whose surprisal is nearest to the entropy, up to this much
  /// probability. 1 disables it.
  float typical_p = 1;
  /// With this probability, XTC ("exclude top choices") drops all but the least likely of the tokens whose
  /// probability reaches `xtc_threshold`.
  float xtc_probability = 0;
  float xtc_threshold = 0.1F;
  /// DRY ("don't repeat yourself") penalises a token that would extend a repeat of n tokens by
  /// `dry_multiplier * dry_base ^ (n - dry_allowed_length)`, if n is at least that length. 0 disables it.
  float dry_multiplier = 0;
  float dry_base = 1.75F;
  int dry_allowed_length = 2;
  int dry_window = 1 << 30;  ///< The number of most recent tokens in which DRY looks for repeats.
  /// Token sequences across which no repeat counts. A token that is a whole sequence is never penalised.
  std::vector<std::vector<token_id>> dry_breakers{};
};

struct generation_request {
  /// The whole conversation. A prefix that the engine has already processed is reused, not prefilled again.
  std::vector<token_id> prompt;
  int max_new_tokens = std::numeric_limits<int>::max();
  std::vector<token_id> stop_tokens;
  sampling_options sampling;
  /// Ascending prompt positions at which a later prompt may diverge from this one, typically the ends of its
  /// messages. If any are given, the conversation is stored in the prefix cache and can be resumed from these
  /// positions.
  std::vector<int> boundaries;
  /// Lossy routing for this request only. Unset: the engine's routing.
  std::optional<routing::tunable> routing;
  /// The pictures in the prompt, in its order. They need `engine_options::mmproj_file`.
  std::vector<prompt_image> images{};
};

enum class finish_reason {
  stop,       ///< A stop token was sampled. It is not part of the result.
  length,     ///< `max_new_tokens` or the end of the context was reached.
  cancelled,  ///< The callback returned false.
};

struct generation_timings {
  int prompt_tokens = 0;  ///< Prompt tokens that were prefilled.
  /// Prompt tokens whose KV cache was reused, so that they needed no prefill.
  int reused_tokens = 0;
  double prompt_seconds = 0;  ///< Time to the first generated token.
  int decoded_tokens = 0;     ///< Tokens sampled after the first.
  double decode_seconds = 0;
  double draft_seconds = 0;  ///< Time spent drafting, which is part of `decode_seconds`.
  /// Decode steps, the draft tokens that they verified, and how many of those were accepted.
  int windows = 0;
  int drafted = 0;
  int accepted = 0;
  /// The pictures that went through the vision tower, and its time, which is part of `prompt_seconds`.
  int encoded_images = 0;
  double image_seconds = 0;
};

struct generation {
  std::vector<token_id> tokens;
  finish_reason finish = finish_reason::length;
  generation_timings timings;
  engine_counters counters;
};

/// Called with each generated token. Returning false ends the generation.
using token_callback = std::function<bool(token_id)>;

}  // namespace strata
